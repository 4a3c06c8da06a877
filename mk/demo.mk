.PHONY: demo

# The real commands against a simulated TPM, which needs gcc and OpenSSL's headers.
demo:
	@echo 'Building the commands; the first time takes a minute or so.'
	@go run ./simtest/demo
