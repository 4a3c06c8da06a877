# The console's script is TypeScript. Its compiled form is committed, so only these targets need Node.
CONSOLE     = manager/internal/console
TSC_VERSION = 7.1.2
TSC         = $(CACHE)/typescript-$(TSC_VERSION)/node_modules/.bin/tsc

.PHONY: console-script lint-console benchmark-console console-screenshots

$(TSC):
	npm install --prefix $(CACHE)/typescript-$(TSC_VERSION) --no-save --no-package-lock --ignore-scripts --no-audit --no-fund typescript@$(TSC_VERSION)

console-script: $(TSC)
	$(TSC) -p $(CONSOLE)/script

lint: lint-console
lint-console: $(TSC)
	rm -rf build/console-script
	$(TSC) -p $(CONSOLE)/script --outDir build/console-script
	diff -ru -x '*.css' -x '*.svg' $(CONSOLE)/static build/console-script || { echo 'the compiled script is stale: run make console-script' >&2; exit 1; }

benchmark: benchmark-console
benchmark-console:
	go test -tags benchmark -run '^TestBenchmarkPages$$' -count=1 -timeout 20m -v ./$(CONSOLE)

# Every page at phone and desktop width, in build/console-screenshots.
console-screenshots:
	mkdir -p build/console-screenshots
	FLEET_SCREENSHOTS=$(CURDIR)/build/console-screenshots go test -tags realparts -run '^TestRealBrowser' -count=1 ./$(CONSOLE)
