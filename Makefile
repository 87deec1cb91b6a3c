.PHONY: build examples dev demo demo-fleet dist test test-consul test-quick lint soak outages bench fuzz

# As for a release, so that the compiled packages are shared. The race detector needs cgo.
build demo demo-fleet lint soak outages bench: export CGO_ENABLED = 0
build demo demo-fleet lint soak outages bench: export GOFLAGS := $(shell go env GOFLAGS) -trimpath

build:
	go build -o bin/registrar ./cmd/registrar

examples:
	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -ldflags='-s -w' -o examples/quickstart/tidy.wasm ./examples/quickstart/plugin

dev: build examples
	bin/registrar dev --config examples/quickstart/registrar.hcl

demo: build examples
	go run ./internal/testenv/demo

demo-fleet:
	cd e2e/fleet && CI=true go test -run TestDemo -count 1 -show

dist:
	scripts/dist

test:
	scripts/test

test-consul:
	scripts/test-consul "$$CONSUL"

# -short leaves out the tests that need any program but Go, or that build one.
test-quick:
	go test -short $$(go list ./... | grep -v -e /e2e -e /examples/supervisor)

lint:
	go build ./...
	go vet ./...
	GOOS=wasip1 GOARCH=wasm go vet ./wasm/guest/...
	GOOS=windows go vet ./core/... ./wasm/... ./internal/support/filewatch
	"$$(scripts/tool golangci-lint)/golangci-lint" run
	"$$(scripts/tool actionlint)/actionlint" .github/workflows/*.yml
	"$$(scripts/tool opa)/opa" fmt --fail --list policies/ examples/
	REGAL_DISABLE_VERSION_CHECK=true "$$(scripts/tool regal)/regal" lint policies examples

FAULTS ?= 1000
SEED ?= 1
soak:
	CI=true go test ./e2e/soak -v -count 1 -timeout 0 -run TestSoak -faults $(FAULTS) -seed $(SEED) -journal "$(CURDIR)/soak.log"

RUNS ?= 3
outages:
	CI=true go test ./e2e/outages -v -count 1 -timeout 0 -full -runs $(RUNS)

bench:
	go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 90m ./...

FUZZTIME ?= 30s
FUZZ_TARGETS = \
	internal/source/definition:FuzzParse internal/source/definition:FuzzExternal internal/source/nomad:FuzzJob \
	internal/consulwire:FuzzDecode internal/consulwire:FuzzCatalogWrite \
	hooks:FuzzAnswer policy:FuzzData wasm/guest:FuzzParseInput wasm/internal/meter:FuzzInstrument \
	internal/fleet:FuzzPointer internal/fleet:FuzzReport internal/fleet:FuzzState internal/fleet:FuzzRefusals internal/teamreport:FuzzReport \
	internal/claims:FuzzEntry internal/fleet/release:FuzzUnpack internal/config:FuzzRelease internal/baseline:FuzzBaseline \
	internal/hookset:FuzzLastGood internal/hookset:FuzzRefusal internal/stale:FuzzHistory internal/cli/cases:FuzzCases \
	internal/source/docker:FuzzContainer internal/support/redact:FuzzAPasswordIsNeverShown \
	core/model:FuzzAnAddressNeverChangesACommandOrAURL
fuzz:
	for target in $(FUZZ_TARGETS); do \
		go test "./$${target%:*}" -run '^$$' -fuzz "^$${target#*:}$$" -fuzztime $(FUZZTIME) || exit; \
	done
