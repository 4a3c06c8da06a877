# `make install` and `make packages`. A package is what its install-NAME target
# installs, so the two cannot differ. docs/deployment.md is the user's side.

PACKAGES    = fleet-host fleet-dracut fleet-broker fleet-manager fleetctl
ARCHES     ?= amd64 arm64
FORMATS    ?= deb rpm
MAINTAINER ?= Fleet Identity <root@localhost>
NATIVE      = $(shell go env GOHOSTARCH)
RELEASE     = build/release
MANUAL      = $(RELEASE)/manual
TO          = $(DESTDIR)$(PREFIX)

$(TOOLS)/nfpm: TOOL = github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

.PHONY: install packages build-servers manual test-release $(addprefix install-,$(PACKAGES))

build-servers:
	$(GOBUILD) -o $(BIN)/ ./broker/fleet-broker ./broker/fleetctl ./manager/fleet-manager

binaries-%:
	GOARCH=$* $(MAKE) --no-print-directory build-host build-servers BIN=$(RELEASE)/$*/bin

# The pages come from --help, so they need commands that run on this machine.
manual: binaries-$(NATIVE)
	rm -rf $(MANUAL)
	CGO_ENABLED=0 go run -trimpath ./packaging/manual $(RELEASE)/$(NATIVE)/bin $(MANUAL) $(VERSION)

# dracut reads modules under /usr only.
install: manual
	$(MAKE) --no-print-directory BIN=$(RELEASE)/$(NATIVE)/bin \
		$(addprefix install-,$(filter-out $(if $(filter /usr,$(PREFIX)),,fleet-dracut),$(PACKAGES)))

# $(call copy,FROM,TO,FILES) installs those FILES of one folder, and all below them, in another.
copy = files=$$(cd $1 && find $3 -type f) && echo "$$files" | xargs -I{} install -D -m 644 $1/{} $2/{}
# $(call units,FILES) installs units that name the commands where they are.
units = install -d $(UNITDIR) && for unit in $1; do \
	sed -E 's,/usr/(bin|libexec)/fleet,$(PREFIX)/\1/fleet,' $$unit | install -m 644 /dev/stdin $(UNITDIR)/$${unit\#\#*/} || exit; done
manuals = $(foreach command,$1,$(call copy,$(MANUAL)/$(command),$(TO)/share,.) &&) true

# These install what `manual` and `binaries-ARCH` have built.
install-fleet-host: install-host
	$(call units,$(filter-out host/fleet-link/%,$(wildcard host/*/*.service)))
	$(call manuals,fleet-enrol fleet-renew fleet-link $(HOST_COMMANDS))

install-fleet-dracut: install-dracut

install-fleet-broker:
	install -D -t $(TO)/bin $(BIN)/fleet-broker
	$(call units,broker/fleet-broker/fleet-broker.service packaging/fleet-step-ca.service)
	install -D -m 644 packaging/fleet-broker.sysusers $(TO)/lib/sysusers.d/fleet-broker.conf
	install -D -m 644 packaging/fleet-broker.tmpfiles $(TO)/lib/tmpfiles.d/fleet-broker.conf
	$(call manuals,fleet-broker)

install-fleet-manager:
	install -D -t $(TO)/bin $(BIN)/fleet-manager
	$(call units,manager/fleet-manager/fleet-manager.service)
	install -D -m 644 packaging/fleet-manager.sysusers $(TO)/lib/sysusers.d/fleet-manager.conf
	install -D -m 644 packaging/fleet-manager.tmpfiles $(TO)/lib/tmpfiles.d/fleet-manager.conf
	install -D -m 644 -t $(TO)/share/polkit-1/rules.d packaging/50-fleet-manager.rules
	$(call manuals,fleet-manager)

# What changes another program, FreeRADIUS's drop-in included, is only an example.
install-fleetctl:
	install -D -t $(TO)/bin $(BIN)/fleetctl
	install -D -t $(TO)/libexec deploy/nvmet/fleet-export
	$(call units,$(wildcard deploy/systemd/*.service deploy/systemd/*.timer))
	$(call copy,deploy/systemd,$(UNITDIR),fleet-*.d)
	$(call copy,deploy,$(TO)/share/fleet,. ! -path './systemd/fleet-*' ! -name fleet-export)
	$(call copy,docs,$(TO)/share/doc/fleetctl,.)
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

packages-%: binaries-% manual $(TOOLS)/nfpm
	@mkdir -p dist
	@$(MAKE) --silent -j2 $(addprefix package-,$(PACKAGES)) ARCH=$*

package-%: STAGE = $(RELEASE)/$(ARCH)/$*
package-%:
	rm -rf $(STAGE)
	$(MAKE) install-$* DESTDIR=$(STAGE)/root PREFIX=/usr BIN=$(RELEASE)/$(ARCH)/bin
	for script in installed.sh removing.sh; do \
		sed 's/@PACKAGE@/$*/; s/@SERVICES@/$(SERVICES_$*)/; s/@UNITS@/$(SERVICES_$*) $(UNITS_$*)/' packaging/scripts/$$script >$(STAGE)/$$script; \
	done
	cat packaging/nfpm/$*.yaml packaging/nfpm/common.yaml >$(STAGE)/nfpm.yaml
	cd $(STAGE) && find root -type d -regex '.*\(fleet\|dot1x\).*' -printf '  - {dst: /%P, type: dir}\n' >>nfpm.yaml
	find $(STAGE)/root -exec touch --no-dereference --date=@$(COMMIT_TIME) {} +
	cd $(STAGE) && for format in $(FORMATS); do \
		PACKAGE=$* GOARCH=$(ARCH) VERSION=$(VERSION) MAINTAINER=$(call quote,$(MAINTAINER)) SOURCE_DATE_EPOCH=$(COMMIT_TIME) \
			nfpm package --packager $$format --target $(call quote,$(CURDIR)/dist) || exit; \
	done

test-release: $(TOOLS)/nfpm $(TOOLS)/step-ca $(TOOLS)/step image-packages
	@packer/need.sh .ci/packages/release.txt
	go test -tags release -count=1 -v -timeout 30m -run '^TestRelease$$' ./simtest/release
