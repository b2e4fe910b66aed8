export PATH := $(CURDIR)/.tools:$(PATH)

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
FUZZTIME ?= 10s
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
MODULES = $(shell find . -name go.mod -not -path './.*' -not -path '*/node_modules/*' -exec dirname {} \;)
SCRIPTS = $(shell grep -rlIE '^.!(/usr/bin/env |/bin/)(ba)?sh' . --exclude='*.go' --exclude='*.md' --exclude='*.txtar' \
	--exclude-dir=.git --exclude-dir=.tools --exclude-dir=node_modules --exclude-dir=data --exclude-dir=dist)

# $(call each,COMMAND) runs the command in every Go module.
each = set -e; for module in $(MODULES); do (cd $$module && $(1)); done

.PHONY: build run cluster dist test lint fuzz soak bench help

build: ## Build ./imago
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o imago .

run: build ## Start a standalone broker on 127.0.0.1:4272; flags go in ARGS
	./imago serve $(ARGS)

cluster: build ## Run ZooKeeper and three brokers on loopback, from PORT (4272) up, until Ctrl-C
	.ci/install zookeeper
	@conf/local-cluster

dist: ## Write archives, Debian packages and checksums for PLATFORMS to dist/
	rm -rf dist
	VERSION='$(VERSION)' conf/packaging/build dist $(PLATFORMS)

test: ## Install what the tests need, and run them all with the race detector
	.ci/install redis-server zookeeper shellcheck curl jq openssl chromium node npm nats-server nats
	$(call each,go test -race -timeout 20m ./...)

lint: ## Run golangci-lint, go vet and shellcheck
	.ci/install golangci-lint shellcheck
	$(call each,env golangci-lint run ./... && go vet ./...)
	GOOS=darwin GOARCH=arm64 go vet ./...
	shellcheck $(SCRIPTS)

fuzz: ## Run every fuzz test for FUZZTIME (10s)
	@set -e; for package in $$(go list ./...); do \
		targets=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

soak: ## Run the long fault and load tests at full size
	.ci/install redis-server zookeeper
	$(call each,IMAGO_SOAK=1 go test -count 1 -p 1 -run Soak -timeout 4h ./...)

bench: ## Measure imago beside NATS JetStream and Redis; flags go in BENCH
	.ci/install redis-server zookeeper nats-server
	cd clients/bench && go run . $(BENCH)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-7s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
