version: "2"
run:
  build-tags: [realparts, vm, benchmark, release]
linters:
  default: standard
  enable: [errorlint, misspell, unconvert]
  settings:
    misspell:
      mode: restricted
  exclusions:
    generated: lax
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
