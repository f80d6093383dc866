package metrics

import (
	"testing"
	"time"

	"github.com/selectgate/selectgate/audit"
)

// What is counted is tested through whole gateways, in package server.

var read = audit.Outcome{Result: audit.OK, Rows: 1, Bytes: 40, Duration: time.Millisecond}

func TestCountingACallAllocatesNothing(t *testing.T) {
	observer := New("test").Observer()
	if allocations := testing.AllocsPerRun(100, func() { observer.Finished("wren", read) }); allocations > 0 {
		t.Errorf("%v allocations for each call", allocations)
	}
}

func BenchmarkCountingACall(b *testing.B) {
	observer := New("test").Observer()
	for b.Loop() {
		observer.Finished("wren", read)
	}
}
