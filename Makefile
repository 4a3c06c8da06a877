# `make demo` and `make test` set up what they need. docs/contributing.md lists every target.

VERSION ?= 0.2.0
CACHE   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fleet-identity
TOOLS   := $(CACHE)/tools
export PATH := $(TOOLS):$(PATH)

# Static and reproducible.
GOBUILD  = CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w -X fleetidentity/internal/buildinfo.Version=$(VERSION)'
COMMANDS = $(wildcard host/fleet-* broker/fleet-broker broker/fleetctl manager/fleet-manager)

.PHONY: build simulator-headers test test-real race fuzz lint clean tools

build:
	$(GOBUILD) -o bin/ $(addprefix ./,$(COMMANDS))

# The TPM simulator is C, over OpenSSL.
simulator-headers:
	@echo '#include <openssl/aes.h>' | gcc -E - >/dev/null 2>&1 || { \
		echo 'Installing gcc and libssl-dev, for the TPM simulator.'; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); $$sudo apt-get update && $$sudo apt-get install -y gcc libc6-dev libssl-dev; }

demo test: simulator-headers

test:
	go test ./...

test-real: $(TOOLS)/step-ca $(TOOLS)/step
	go test -tags realparts -run '^TestReal' -timeout 15m ./...

# GOFLAGS also reaches the binaries that the tests build. The detector does not fit under the two memory caps.
race: $(TOOLS)/step-ca $(TOOLS)/step
	GOFLAGS=-race go test -tags realparts -timeout 40m -skip 'TestRealBrokerUnderAbuse|TestRealFlood' ./...

FUZZTIME ?= 10s
fuzz:
	git grep -oE '^func Fuzz\w+' -- '*_test.go' | grep -E '$(FUZZ)' | sed -E 's|/[^/]*:func | |' | while read -r package target; do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "./$$package" || exit; done

lint: $(TOOLS)/golangci-lint
	go vet -tags realparts,vm,benchmark,release ./...
	golangci-lint run
	git grep -lE '^#!.*/(env )?(ba)?sh' -- ':!*.go' ':!*.md' | xargs shellcheck

clean:
	rm -rf bin build dist

# Tools stay out of go.mod. With -trimpath they share compiled packages with our own binaries.
tools: $(TOOLS)/step-ca $(TOOLS)/step
$(TOOLS)/step-ca:       TOOL = github.com/smallstep/certificates/cmd/step-ca@v0.31.0
$(TOOLS)/step:          TOOL = github.com/smallstep/cli/cmd/step@v0.31.0
$(TOOLS)/golangci-lint: TOOL = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
$(TOOLS)/%:
	CGO_ENABLED=0 GOBIN=$(TOOLS) go install -trimpath -ldflags=-s $(TOOL)

include $(wildcard mk/*.mk)
