.PHONY: benchmark benchmark-start-up

benchmark: benchmark-start-up

# Needs 8 GB of temporary disk.
benchmark-start-up:
	go test -tags benchmark -count=1 -timeout 20m -v -run '^TestStartUp$$' ./broker/scenario
