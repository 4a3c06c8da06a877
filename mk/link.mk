# Carrier to a mounted root, beside a stock set-up, on the VM bench. It needs root,
# and about a minute for each of its ROUNDS.

.PHONY: benchmark-link

benchmark-link: $(TOOLS)/step-ca $(TOOLS)/step image-packages
	@packer/need.sh .ci/packages/vm.txt
	go test -tags vm,benchmark -count=1 -v -timeout 60m -run '^TestCarrierToRoot$$' ./simtest/vm -args -rounds $(or $(ROUNDS),10)
