# Builds the signed UKI and its root image. `make uki` runs this; docs/image.md
# describes the variables. Paths are absolute, or relative to the checkout.

variable "broker_url" {
  description = "The broker's public listener, or the nginx in front of it"
  type        = string
}

variable "ca_chain" {
  description = "PEM file with the fleet's CA chain; two chains during a change-over"
  type        = string
}

variable "signing_key" {
  description = "Secure Boot signing key, PEM"
  type        = string
}

variable "signing_cert" {
  description = "The signing key's certificate, PEM"
  type        = string
}

variable "target" {
  description = "The NVMe/TCP target, HOST:PORT; empty means the broker's host, port 4420"
  default     = ""
}

variable "splash" {
  description = "Show the boot screen; the console always has the same text"
  type        = bool
  default     = true
}

variable "enrol_mode" {
  description = "single: one UKI. pair: a provisioning UKI, and a production UKI that cannot enrol"
  default     = "single"
}

variable "radius_name" {
  description = "The DNS name that the RADIUS server's certificate must carry"
  default     = "radius.fleet.internal"
}

variable "nqn_prefix" {
  description = "Hosts are PREFIX:host-ID, and this root is PREFIX:root-VERSION"
  default     = "nqn.2026-01.internal.fleet"
}

variable "image_version" {
  description = "Names the output folder and the NVMe subsystem, and is what hosts report"
  default     = "1"
}

variable "manager" {
  description = "The manager's agent listener, HOST:PORT; empty for none"
  default     = ""
}

variable "root_tree" {
  description = "A folder that holds your own root file system; empty for ours"
  default     = ""
}

variable "root_extra" {
  description = "A folder of files to lay over the root"
  default     = ""
}

variable "nic_drivers" {
  description = "Network drivers for the initramfs; empty for every wired one"
  default     = ""
}

variable "nic_firmware" {
  description = "More of Debian's firmware packages, for those drivers"
  default     = ""
}

variable "kernel_args" {
  description = "More kernel arguments"
  default     = ""
}

variable "build_time" {
  description = "Unix seconds: the date of every file, and the floor of a host's clock"
  type        = string
}

variable "debs" {
  description = "A folder with the .deb files of fleet-host and fleet-dracut"
  default     = "build/uki/debs"
}

variable "output" {
  description = "The images go to OUTPUT/VERSION"
  default     = "build/image"
}

source "null" "image" {
  communicator = "none"
}

build {
  sources = ["source.null.image"]

  provisioner "shell-local" {
    script = "${path.root}/build.sh"
    # A mount namespace, so that no mount outlives the build. The values travel
    # in the environment, where no shell reads them.
    execute_command = [
      "env",
      "BROKER_URL=${var.broker_url}",
      "CA_CHAIN=${var.ca_chain}",
      "SIGNING_KEY=${var.signing_key}",
      "SIGNING_CERT=${var.signing_cert}",
      "TARGET=${var.target}",
      "SPLASH=${var.splash}",
      "ENROL_MODE=${var.enrol_mode}",
      "RADIUS_NAME=${var.radius_name}",
      "NQN_PREFIX=${var.nqn_prefix}",
      "IMAGE_VERSION=${var.image_version}",
      "MANAGER=${var.manager}",
      "ROOT_TREE=${var.root_tree}",
      "ROOT_EXTRA=${var.root_extra}",
      "NIC_DRIVERS=${var.nic_drivers}",
      "NIC_FIRMWARE=${var.nic_firmware}",
      "KERNEL_ARGS=${var.kernel_args}",
      "SOURCE_DATE_EPOCH=${var.build_time}",
      "DEBS=${var.debs}",
      "OUTPUT=${var.output}",
      "unshare", "--mount", "bash", "{{.Script}}",
    ]
  }
}
