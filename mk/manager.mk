.PHONY: proto demo-console benchmark benchmark-manager soak

$(TOOLS)/protoc-gen-go:      TOOL = google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
$(TOOLS)/protoc-gen-go-grpc: TOOL = google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# Needs protoc (Debian: protobuf-compiler). The result is committed.
proto: $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc
	protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. internal/agentpb/agent.proto

demo-console:
	go run ./simtest/democonsole

benchmark: benchmark-manager
benchmark-manager: build $(TOOLS)/step-ca $(TOOLS)/step
	FLEET_BIN=$(CURDIR)/bin go test -tags benchmark -run '^TestBenchmark' -count=1 -p 1 -v -timeout 15m ./simtest/managed ./manager/internal/store ./manager/fleet-manager

SOAK ?= 20m
soak: build
	FLEET_BIN=$(CURDIR)/bin FLEET_SOAK=$(SOAK) go test -tags benchmark -run '^TestSoak' -count=1 -v -timeout 0 ./simtest/managed
