# TESTFLAGS is added to `go test`, as in: make test TESTFLAGS='-race -run Audit'
TESTFLAGS ?=

.PHONY: build demo test lint clean

build:
	@scripts/install-servers compiler
	go build -o bin/selectgate ./cmd/selectgate

demo: build
	@scripts/install-servers demo
	bin/selectgate demo

# Each package starts database servers of its own, so only two run at a time.
test:
	@scripts/install-servers test
	go test -p 2 -timeout 30m $(TESTFLAGS) ./...

lint:
	scripts/lint

clean:
	rm -rf bin
