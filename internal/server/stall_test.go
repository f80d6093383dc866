package server

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/internal/server/metrics"
)

func TestNotReadyWhileASyncHangs(t *testing.T) {
	m := &monitor{metrics: metrics.New("test")}
	synctest.Test(t, func(t *testing.T) {
		done := m.syncing()
		if time.Sleep(stalledSync); m.obstacle(nil) != "" {
			t.Error("not ready during a sync that is only slow")
		}
		if time.Sleep(time.Second); !strings.Contains(m.obstacle(nil), "does not answer") {
			t.Error("ready during a sync that hangs")
		}
		if done(); m.obstacle(nil) != "" {
			t.Error("not ready after the sync has ended")
		}
	})
}
