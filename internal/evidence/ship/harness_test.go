package ship_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/proto"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/ship"
	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
)

const token = "Bearer hunter2-token"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A collector is a receiver on loopback that drops duplicates by id and joins parts.
type collector struct {
	*httptest.Server
	// answer, if set, replaces the plain success. It calls keep to store the request's records.
	answer atomic.Pointer[func(w http.ResponseWriter, r *http.Request, keep func())]

	mu         sync.Mutex
	requests   []time.Time
	seen       map[string]bool
	duplicates int
	text       []byte
	checkpoint string
}

func newCollector(t *testing.T) *collector {
	c := unstartedCollector(t)
	c.Start()
	return c
}

func unstartedCollector(t *testing.T) *collector {
	c := &collector{seen: map[string]bool{}}
	c.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the shipper was stopped
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		var data logs.LogsData
		if err := proto.Unmarshal(body, &data); err != nil || len(body) > 1e6 || r.URL.Path != "/v1/logs" ||
			r.Header.Get("Content-Type") != "application/x-protobuf" || r.Header.Get("Authorization") != token {
			t.Errorf("a bad request of %d bytes to %s, with %v: %v", len(body), r.URL, r.Header, err)
			return
		}
		c.mu.Lock()
		c.requests = append(c.requests, time.Now())
		c.mu.Unlock()
		w.Header().Set("Content-Type", "application/x-protobuf")
		if answer := c.answer.Load(); answer != nil {
			(*answer)(w, r, func() { c.keep(&data) })
		} else {
			c.keep(&data)
		}
	}))
	t.Cleanup(func() { c.Close() })
	return c
}

func (c *collector) behave(answer func(w http.ResponseWriter, r *http.Request, keep func())) {
	c.answer.Store(&answer)
}

func (c *collector) keep(data *logs.LogsData) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range data.ResourceLogs[0].ScopeLogs[0].LogRecords {
		attributes := map[string]*common.AnyValue{}
		for _, pair := range record.Attributes {
			attributes[pair.Key] = pair.Value
		}
		id := attributes["log.record.uid"].GetStringValue()
		if c.seen[id] {
			c.duplicates++
			continue
		}
		c.seen[id], c.text = true, append(c.text, record.Body.GetStringValue()...)
		if attributes["selectgate.part"].GetIntValue() == attributes["selectgate.parts"].GetIntValue() {
			c.text = append(c.text, '\n')
		}
		if attributes["selectgate.kind"].GetStringValue() == "checkpoint" {
			c.checkpoint = record.Body.GetStringValue()
		}
	}
}

func (c *collector) has(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Contains(c.text, []byte(text))
}

func (c *collector) asked() []time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

// holds requires that what arrived is the log, byte for byte and in order.
func (c *collector) holds(t *testing.T, want []byte) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Equal(c.text, want) {
		t.Fatalf("the receiver has %d bytes and the log %d:\n%.2000s\n%.2000s", len(c.text), len(want), c.text, want)
	}
}

func stored(t *testing.T, dir string) (all []byte) {
	t.Helper()
	for _, file := range files(t, dir) {
		content, err := os.ReadFile(file.Path)
		check(t, err)
		all = append(all, content...)
	}
	return all
}

func files(t *testing.T, dir string) []logfile.File {
	t.Helper()
	list, err := logfile.List(logfile.Dir(dir))
	check(t, err)
	return list
}

// write adds a file with some calls to a log, and closes it.
func write(t *testing.T, dir string, statements ...string) {
	t.Helper()
	log, err := audit.Open(dir, audit.Options{Sync: func(*os.File) error { return nil }})
	check(t, err)
	for _, sql := range statements {
		_, err := log.Intend(audit.Intent{SQL: sql})
		check(t, err)
	}
	check(t, log.Close())
}

// start ships a log. When the test ends, neither the operational log nor the cursor may hold the header.
func start(t *testing.T, dir string, c *collector) (*ship.Shipper, *observer.ObservedLogs) {
	t.Helper()
	core, said := observer.New(zap.InfoLevel)
	shipper, err := ship.Start(dir, config.OTLP{Endpoint: c.URL + "/v1/logs", Headers: map[string]dsn.Secret{"Authorization": token}}, "test", zap.New(core))
	check(t, err)
	t.Cleanup(func() {
		shipper.Stop()
		all := fmt.Sprint(saved(t, dir))
		for _, entry := range said.All() {
			all += fmt.Sprint(entry.Message, entry.ContextMap())
		}
		if strings.Contains(all, "hunter") {
			t.Errorf("the header's value is in %s", all)
		}
	})
	return shipper, said
}

func saved(t *testing.T, dir string) cursor.Cursor {
	t.Helper()
	c, err := cursor.Load(dir)
	check(t, err)
	return c
}

func caughtUp(t *testing.T, dir string) {
	t.Helper()
	await(t, "all is shipped", func() bool {
		lag, err := cursor.Measure(dir, time.Now())
		return err == nil && lag.Records == 0
	})
}

// shipAll runs a shipper until nothing is left.
func shipAll(t *testing.T, dir string, c *collector) *observer.ObservedLogs {
	t.Helper()
	shipper, said := start(t, dir, c)
	caughtUp(t, dir)
	shipper.Stop()
	return said
}
