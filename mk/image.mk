# The boot image and the VM bench.

PACKER ?= $(TOOLS)/packer
WORK    = build/uki

.PHONY: uki image-debs image-packages build-bench bench-vm

# Each variable of packer/fleet.pkr.hcl can be given in capitals, or in a file: VARS=site.pkrvars.hcl.
UKI_VARIABLES = BROKER_URL CA_CHAIN SIGNING_KEY SIGNING_CERT TARGET SPLASH ENROL_MODE RADIUS_NAME NQN_PREFIX \
	IMAGE_VERSION MANAGER ROOT_TREE ROOT_EXTRA NIC_DRIVERS NIC_FIRMWARE KERNEL_ARGS BUILD_TIME DEBS OUTPUT

uki: image-packages $(if $(DEBS),,image-debs) $(filter $(TOOLS)/%,$(PACKER))
	$(if $(VARS),,$(foreach v,BROKER_URL CA_CHAIN SIGNING_KEY SIGNING_CERT,$(if $($v),,$(error $v is not set; see docs/image.md))))
	@CHECKPOINT_DISABLE=1 PKR_VAR_build_time=$(COMMIT_TIME) $(PACKER) build -color=false $(if $(VARS),-var-file=$(call quote,$(VARS))) \
		$(foreach v,$(UKI_VARIABLES),$(if $($v),-var $(shell echo $v | tr A-Z a-z)=$(call quote,$($v)))) packer/fleet.pkr.hcl

# The same files as `make packages` writes, without waiting for the other packages.
image-debs: $(TOOLS)/nfpm
	@rm -rf $(WORK)/debs
	@GOARCH=amd64 $(MAKE) --no-print-directory build-host BIN=$(WORK)/bin
	@$(MAKE) --silent -j2 package-fleet-host package-fleet-dracut ARCH=amd64 FORMATS=deb BIN=$(WORK)/bin DIST=$(WORK)/debs

image-packages:
	@packer/need.sh .ci/packages/image.txt

# Debian 13 has no Packer. Debian 12's runs on both.
$(TOOLS)/packer: | image-packages
	rm -rf $@.tree && mkdir -p $(TOOLS)
	mirror=$$(packer/mirror.sh Debian FLEET_MIRROR) && mmdebstrap --quiet --variant=extract --include=packer bookworm $@.tree "deb $$mirror bookworm main"
	mv $@.tree/usr/bin/packer $@ && rm -rf $@.tree

# The bench has its own copies, which no other build replaces under a running scenario.
build-bench: WORK = build/vm
build-bench: image-debs
	$(GOBUILD) -o $(WORK)/bin/ ./broker/fleet-broker ./broker/fleetctl ./manager/fleet-manager ./simtest/vm/control
	ln -sf fleet-host $(WORK)/bin/fleet-enrol

# SCENARIO=name runs the tests whose names begin so, in any letter case. Only Link and Enrol start after the Unix time START_BY.
bench-vm: $(TOOLS)/step-ca $(TOOLS)/step $(TOOLS)/packer image-packages
	@packer/need.sh .ci/packages/vm.txt
	go test -tags vm -count=1 -v -timeout 40m -run '(?i)^Test$(SCENARIO)' ./simtest/vm -args -jobs $(or $(JOBS),2) -start-by $(or $(START_BY),0)
