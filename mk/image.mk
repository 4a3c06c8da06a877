# The boot image, the files that it shares with the packages, and the VM bench.

PREFIX ?= /usr
BIN    ?= bin
UNITDIR   = $(DESTDIR)$(PREFIX)/lib/systemd/system
DRACUTDIR = $(DESTDIR)$(PREFIX)/lib/dracut/modules.d
HOST_COMMANDS = fleet-host fleet-agent fleet-hostapi

.PHONY: build-host install-host install-dracut uki build-bench bench-vm image-packages

build-host:
	$(GOBUILD) -o $(BIN)/ $(addprefix ./host/,$(HOST_COMMANDS))
	$(GOBUILD) -tags noenrol -o $(BIN)/noenrol/ ./host/fleet-host

# The two install targets copy what build-host has built.
install-host:
	install -D -t $(DESTDIR)$(PREFIX)/bin $(addprefix $(BIN)/,$(HOST_COMMANDS))
	for name in enrol renew link; do ln -sf fleet-host $(DESTDIR)$(PREFIX)/bin/fleet-$$name; done
	install -D -m 644 -t $(UNITDIR) $(wildcard host/*/*.service host/*/*.timer)
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/polkit-1/rules.d $(wildcard host/*/*.rules)
	install -D -m 644 packer/fleet-host.sysusers $(DESTDIR)$(PREFIX)/lib/sysusers.d/fleet-host.conf

install-dracut:
	install -D -t $(DESTDIR)$(PREFIX)/lib/fleet/noenrol $(BIN)/noenrol/fleet-host
	cd dracut && find . -type f ! -name '*.go' ! -name '*.sh' -exec install -D -m 644 {} "$(abspath $(DRACUTDIR))/{}" \;
	cd dracut && find . -name '*.sh' -exec install -D {} "$(abspath $(DRACUTDIR))/{}" \;

# Each variable of packer/fleet.pkr.hcl can be given in capitals, or in a file: VARS=site.pkrvars.hcl.
UKI_VARIABLES = BROKER_URL CA_CHAIN SIGNING_KEY SIGNING_CERT TARGET SPLASH ENROL_MODE RADIUS_NAME NQN_PREFIX \
	IMAGE_VERSION MANAGER ROOT_TREE ROOT_EXTRA NIC_DRIVERS KERNEL_ARGS BUILD_TIME BIN OUTPUT
COMMIT_TIME = $(or $(SOURCE_DATE_EPOCH),$(shell git log -1 --format=%ct 2>/dev/null),$(shell stat -c %Y go.mod))
quote = '$(subst ','\'',$1)'

uki: build-host image-packages
	$(if $(VARS),,$(foreach v,BROKER_URL CA_CHAIN SIGNING_KEY SIGNING_CERT,$(if $($v),,$(error $v is not set; see docs/image.md))))
	CHECKPOINT_DISABLE=1 PKR_VAR_build_time=$(COMMIT_TIME) packer build -color=false $(if $(VARS),-var-file=$(call quote,$(VARS))) \
		$(foreach v,$(UKI_VARIABLES),$(if $($v),-var $(shell echo $v | tr A-Z a-z)=$(call quote,$($v)))) packer/fleet.pkr.hcl

image-packages:
	@packer/need.sh .ci/packages/image.txt

# The bench has its own copies, which no other build replaces under a running scenario.
build-bench: BIN = build/vm/bin
build-bench: build-host
	$(GOBUILD) -o $(BIN)/ ./broker/fleet-broker ./broker/fleetctl ./manager/fleet-manager ./simtest/vm/control
	ln -sf fleet-host $(BIN)/fleet-enrol

# SCENARIO=name runs the tests whose names begin so, in any letter case.
bench-vm: $(TOOLS)/step-ca $(TOOLS)/step image-packages
	@packer/need.sh .ci/packages/vm.txt
	go test -tags vm -count=1 -v -timeout 40m -parallel $(or $(JOBS),2) -run '(?i)^Test$(SCENARIO)' ./simtest/vm
