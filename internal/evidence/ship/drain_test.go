package ship

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
)

func TestDrainingInABackoffMakesOneLastAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		failures, requests int32
		retryAfter         string
	}{
		"the receiver is back":       {failures: 1, requests: 2},
		"the receiver is still down": {failures: 9, requests: 2},
		"the receiver asked to wait": {failures: 1, requests: 1, retryAfter: "3600"},
	} {
		s := &Shipper{stateDir: t.TempDir(), log: zap.NewNop(), draining: make(chan struct{})}
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			number := requests.Add(1)
			if number == 1 {
				close(s.draining)
			}
			if number <= c.failures {
				w.Header().Set("Retry-After", c.retryAfter)
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		s.receiver = newReceiver(config.OTLP{Endpoint: server.URL}, "test")
		_, err := s.deliver(t.Context(), nil)
		server.Close()
		if requests.Load() != c.requests || (err == nil) != (c.requests > c.failures) {
			t.Errorf("%s: %d requests, and %v", name, requests.Load(), err)
		}
	}
}
