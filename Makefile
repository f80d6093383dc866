# TESTFLAGS is added to `go test`, as in: make test TESTFLAGS='-race -run Audit'
TESTFLAGS ?=

.PHONY: dist bench build demo test test-quick test-pooled test-older lint replay-mariadb clean

build:
	@scripts/install-servers compiler
	go build -o bin/selectgate ./cmd/selectgate

dist:
	@scripts/install-servers compiler
	scripts/dist

demo: build
	@scripts/install-servers demo
	bin/selectgate demo

# Each package starts database servers of its own and waits much of the time, so four run at once on any machine.
test:
	@scripts/install-servers test
	@scripts/install-clients --missing
	go test -p 4 -timeout 30m $(TESTFLAGS) ./...

test-quick:
	@scripts/install-servers compiler
	go test -short -vet=off $(TESTFLAGS) ./...

# The corpora, the limits and the real drivers again: behind PgBouncer in transaction mode, and on a pool of two links.
POOLED = -timeout 30m $(TESTFLAGS) ./conformance ./conformance/clients \
	-run 'Corpus|AsDirectly|NotRefused|EveryRoute|Caps|Truncation|Timeout|TooLong|Costly|IdleTransaction|Shutdown|Clients?See|Wren|StaysHidden|Drivers'
test-pooled:
	@scripts/install-servers test
	@scripts/install-clients --missing
	SELECTGATE_TEST_ROUTE=pgbouncer SELECTGATE_TEST_ENGINES=pg15,pg18 go test -count 1 $(POOLED)
	SELECTGATE_TEST_ROUTE=pool go test -count 1 $(POOLED)

# The tests on PostgreSQL 14 and MySQL 8.0. psql 14 cannot check a certificate for an IP address.
test-older:
	@scripts/install-servers older
	@scripts/install-clients --missing
	SELECTGATE_TEST_ENGINES=pg14,mysql80 go test -p 4 -timeout 30m -count 1 -skip '/pg14/psql' $(TESTFLAGS) ./...

# BENCHFLAGS is added to the benchmark's flags, as in: make bench BENCHFLAGS='-only Point -soak 1m'
bench: build
	@scripts/install-servers bench
	go run ./internal/testing/bench $(BENCHFLAGS)

# Judges the reads of MariaDB's own regression suite, and lists those that are wrongly refused.
replay-mariadb:
	@scripts/install-servers replay
	SELECTGATE_MARIADB_SUITE=/usr/share/mysql/mysql-test go test -count 1 -v -run TestReadsOfMariaDBsOwnSuite ./classify/mysql

lint:
	scripts/lint

clean:
	rm -rf bin dist
