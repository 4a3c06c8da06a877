//go:build vm

package vm

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Debian's firmware package has a variable store with Secure Boot on and this
// public test key enrolled.
const (
	firmwareCode = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"
	firmwareVars = "/usr/share/OVMF/OVMF_VARS_4M.snakeoil.fd"
	firmwareKey  = "/usr/share/ovmf/PkKek-1-snakeoil.key"
	firmwareCert = "/usr/share/ovmf/PkKek-1-snakeoil.pem"
)

// checkout returns the absolute form of a path from the top of the checkout.
func checkout(elem ...string) string {
	path, _ := filepath.Abs(filepath.Join("../..", filepath.Join(elem...)))
	return path
}

// Bin returns the path of one of the product's commands, as the bench built it.
func Bin(name string) string { return checkout("build/vm/bin", name) }

// outside runs a program at the top of the checkout, with this machine's network,
// which the first build needs for Debian's packages.
func outside(args ...string) (string, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = checkout()
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

var build = sync.OnceValues(func() (string, error) { return outside("make", "build-bench") })

// An Image is what one `make uki` made. Its files are in Dir, which the site's
// boot server offers as VERSION/.
type Image struct {
	Version string
	Dir     string
	UKI     string // the file that Boot gives the machine; fleet.efi unless changed
}

// Vars are variables of packer/fleet.pkr.hcl.
type Vars map[string]string

// Image builds an image for this site and, if there is a switch, exports its
// root. kernel_args and the files of root_extra add to the bench's own.
func (s *Site) Image(version string, vars Vars) Image {
	s.t.Helper()
	image := s.Build(version, vars)
	if s.Switch != nil {
		s.Switch.Export(image)
	}
	return image
}

// Build is Image without the export.
func (s *Site) Build(version string, vars Vars) Image {
	s.t.Helper()
	extra := s.path("extra-" + version)
	s.Run("cp", "-a", checkout("simtest/vm/guest"), extra)
	s.Run("install", "-D", Bin("control"), extra+"/usr/bin/bench-control")
	if vars["root_extra"] != "" {
		s.Run("cp", "-a", vars["root_extra"]+"/.", extra)
	}
	all := Vars{
		"broker_url": BrokerURL, "ca_chain": s.CA, "target": Target, "image_version": version,
		"signing_key": s.path("db.key"), "signing_cert": firmwareCert, "nic_drivers": "virtio_net",
		"build_time": strconv.FormatInt(time.Now().Add(-time.Hour).Unix(), 10),
		"debs":       checkout("build/vm/debs"), "output": s.TFTP,
	}
	maps.Copy(all, vars)
	all["root_extra"] = extra
	// Guarding an emulated processor against speculation only costs time, as do
	// compiling BPF and loading a display driver.
	all["kernel_args"] = "console=tty0 console=ttyS0 systemd.journald.forward_to_console=1 systemd.show_status=0 mitigations=off " +
		"lsm=landlock,lockdown,yama sysctl.net.core.bpf_jit_enable=0 systemd.getty_auto=0 modprobe.blacklist=bochs " + vars["kernel_args"]
	args := []string{"make", "uki"}
	for name, value := range all {
		args = append(args, strings.ToUpper(name)+"="+value)
	}
	_, err := outside(args...)
	check(s.t, err)
	s.Logf("built image %s", version)
	return Image{Version: version, Dir: filepath.Join(s.TFTP, version), UKI: "fleet.efi"}
}
