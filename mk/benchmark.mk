# Each part prints its ratio, both figures and its target. Run them on a quiet machine.
# They need the Debian packages in .ci/packages/simtest.txt.
BENCHMARKS = ceremony status renewals scale import

.PHONY: benchmark $(addprefix benchmark-,$(BENCHMARKS))

benchmark: $(addprefix benchmark-,$(BENCHMARKS))

$(addprefix benchmark-,$(BENCHMARKS)): benchmark-%: build $(TOOLS)/step-ca $(TOOLS)/step
	@cd simtest/benchmark && FLEET_BIN=$(CURDIR)/bin go test -tags benchmark -count=1 -timeout 20m -run '(?i)^Test$*$$'
