# `make install` and `make packages`. A package is what its install-NAME target
# installs, so the two cannot differ. docs/deployment.md is the user's side.

PACKAGES    = fleet-host fleet-dracut fleet-broker fleet-manager fleetctl
ARCHES     ?= amd64 arm64
FORMATS    ?= deb rpm
MAINTAINER ?= Fleet Identity <root@localhost>
PREFIX     ?= /usr
BIN        ?= bin
DIST        = dist
# The man pages come from --help, so they need commands that run on this machine.
NATIVE_BIN  = $(BIN)
NATIVE      = $(shell go env GOHOSTARCH)
TO          = $(DESTDIR)$(PREFIX)
UNITDIR     = $(TO)/lib/systemd/system
COMMIT_TIME = $(or $(SOURCE_DATE_EPOCH),$(shell git log -1 --format=%ct 2>/dev/null),$(shell stat -c %Y go.mod))
HOST_COMMANDS = fleet-host fleet-agent fleet-hostapi

quote = '$(subst ','\'',$1)'

$(TOOLS)/nfpm: TOOL = github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1

.PHONY: build-host build-servers install install-host install-dracut $(addprefix install-,$(PACKAGES)) packages test-release

build-host:
	$(GOBUILD) -o $(BIN)/ $(addprefix ./host/,$(HOST_COMMANDS))
	$(GOBUILD) -tags noenrol -o $(BIN)/noenrol/ ./host/fleet-host

build-servers:
	$(GOBUILD) -o $(BIN)/ ./broker/fleet-broker ./broker/fleetctl ./manager/fleet-manager

binaries-%:
	GOARCH=$* $(MAKE) --no-print-directory build-host build-servers BIN=build/release/$*/bin

LEFT_OUT = $(if $(filter /usr /usr/,$(PREFIX)),,fleet-dracut)
install: binaries-$(NATIVE)
	$(MAKE) --no-print-directory BIN=build/release/$(NATIVE)/bin $(addprefix install-,$(filter-out $(LEFT_OUT),$(PACKAGES)))
	$(if $(LEFT_OUT),@echo 'The dracut module was left out: dracut reads modules under /usr only. make uki does not need it.')

# $(call copy,FROM,TO,FILES) installs those FILES of one folder, and all below them, in another.
copy = files=$$(cd $1 && find $3 -type f) && echo "$$files" | xargs -I{} install -D -m 644 $1/{} $2/{}
# $(call units,FILES) installs units that name the commands where they are.
units = install -d $(UNITDIR) && for unit in $1; do \
	sed -E 's,/usr/(bin|libexec)/fleet,$(PREFIX)/\1/fleet,' $$unit | install -m 644 /dev/stdin $(UNITDIR)/$${unit\#\#*/} || exit; done
manuals = umask 022 && CGO_ENABLED=0 go run -trimpath ./packaging/manual $(NATIVE_BIN) $(TO)/share $(VERSION) $1
# $(call commands,FOLDER,FILES) installs binaries of BIN, and their notices.
commands = install -D -t $(TO)/$1 $(addprefix $(BIN)/,$2) && notices=$$(packaging/notices.sh $(addprefix $(BIN)/,$2)) && \
	printf '%s\n' "$$notices" | install -D -m 644 /dev/stdin $(TO)/share/doc/$(@:install-%=%)/copyright

# These install what is in BIN already.
install-host: install-fleet-host
install-fleet-host:
	$(call commands,bin,$(HOST_COMMANDS))
	for name in enrol renew link; do ln -sf fleet-host $(TO)/bin/fleet-$$name; done
	$(call units,$(wildcard host/*/*.service host/*/*.timer))
	install -D -m 644 -t $(TO)/share/polkit-1/rules.d $(wildcard host/*/*.rules)
	install -D -m 644 packaging/fleet-host.sysusers $(TO)/lib/sysusers.d/fleet-host.conf
	$(call manuals,fleet-enrol fleet-renew fleet-link $(HOST_COMMANDS))

install-dracut: install-fleet-dracut
install-fleet-dracut:
	$(call commands,lib/fleet/noenrol,noenrol/fleet-host)
	$(call copy,dracut,$(TO)/lib/dracut/modules.d,. ! -name '*.go')
	chmod 755 $(TO)/lib/dracut/modules.d/*dot1x-macsec/*.sh

install-fleet-broker:
	$(call commands,bin,fleet-broker)
	$(call units,broker/fleet-broker/fleet-broker.service packaging/fleet-step-ca.service)
	install -D -m 644 packaging/fleet-broker.sysusers $(TO)/lib/sysusers.d/fleet-broker.conf
	$(call manuals,fleet-broker)

install-fleet-manager:
	$(call commands,bin,fleet-manager)
	$(call units,manager/fleet-manager/fleet-manager.service)
	install -D -m 644 packaging/fleet-manager.sysusers $(TO)/lib/sysusers.d/fleet-manager.conf
	install -D -m 644 packaging/fleet-manager.tmpfiles $(TO)/lib/tmpfiles.d/fleet-manager.conf
	install -D -m 644 -t $(TO)/share/polkit-1/rules.d packaging/50-fleet-manager.rules
	$(call manuals,fleet-manager)

# What changes another program, FreeRADIUS's drop-in included, is only an example.
install-fleetctl:
	$(call commands,bin,fleetctl)
	install -D -t $(TO)/libexec deploy/nvmet/fleet-export
	install -d $(DESTDIR)/etc/fleet
	$(call units,$(wildcard deploy/systemd/*.service deploy/systemd/*.timer))
	$(call copy,deploy/systemd,$(UNITDIR),fleet-*.d)
	$(call copy,deploy,$(TO)/share/fleet,. ! -path './systemd/fleet-*' ! -name fleet-export)
	$(call copy,docs,$(TO)/share/doc/fleetctl,.)
	install -m 644 CHANGELOG.md $(TO)/share/doc/fleetctl
	$(call manuals,fleetctl)

# An upgrade restarts a package's SERVICES if they run. Removal also stops its
# other UNITS. fleet-link and the exports are in neither: root disks hang on them.
SERVICES_fleet-host    = fleet-agent.service fleet-hostapi.service
UNITS_fleet-host       = fleet-renew.timer
SERVICES_fleet-broker  = fleet-broker.service
UNITS_fleet-broker     = fleet-step-ca.service
SERVICES_fleet-manager = fleet-manager.service
UNITS_fleetctl         = $(notdir $(wildcard deploy/systemd/*.timer))

packages: $(addprefix packages-,$(ARCHES))

packages-%: binaries-% binaries-$(NATIVE) $(TOOLS)/nfpm
	@$(MAKE) --silent -j2 $(addprefix package-,$(PACKAGES)) ARCH=$* BIN=build/release/$*/bin NATIVE_BIN=build/release/$(NATIVE)/bin

# Both formats sort 1.0~rc1 before 1.0, and rpm allows no dash.
package-%: STAGE = $(dir $(BIN))stage/$*
package-%:
	rm -rf $(STAGE) && mkdir -p $(DIST)
	$(MAKE) install-$* DESTDIR=$(STAGE)/root PREFIX=/usr
	for script in $(notdir $(wildcard packaging/scripts/*.sh)); do \
		sed 's/@PACKAGE@/$*/; s/@SERVICES@/$(SERVICES_$*)/; s/@UNITS@/$(SERVICES_$*) $(UNITS_$*)/' packaging/scripts/$$script >$(STAGE)/$$script; \
	done
	cat packaging/nfpm/$*.yaml packaging/nfpm/common.yaml >$(STAGE)/nfpm.yaml
	cd $(STAGE) && find root -type d -regex '.*\(fleet\|dot1x\).*' -printf '  - {dst: /%P, type: dir}\n' >>nfpm.yaml
	find $(STAGE)/root -exec touch --no-dereference --date=@$(COMMIT_TIME) {} +
	dist=$$(realpath $(DIST)) && cd $(STAGE) && for format in $(FORMATS); do \
		PACKAGE=$* GOARCH=$(ARCH) VERSION='$(subst -,~,$(VERSION))' MAINTAINER=$(call quote,$(MAINTAINER)) SOURCE_DATE_EPOCH=$(COMMIT_TIME) \
			nfpm package --packager $$format --target "$$dist" || exit; \
	done

# PART=name runs one part of TestRelease.
test-release: $(TOOLS)/nfpm $(TOOLS)/step-ca $(TOOLS)/step $(TOOLS)/packer
	@packer/need.sh .ci/packages/release.txt
	go test -tags release -count=1 -v -timeout 30m -run '^TestRelease$$/($(PART))' ./simtest/release
