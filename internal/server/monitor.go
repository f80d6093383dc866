package server

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/selectgate/selectgate/internal/server/metrics"
)

const (
	// stalledSync is how long a sync may take before the log counts as one that cannot be written.
	stalledSync = 10 * time.Second
	// maxMonitorConnections keeps this port, which has no login, from using up the agents' descriptors.
	maxMonitorConnections = 64
	monitorTimeout        = 10 * time.Second
)

// A monitor serves listen.metrics: /metrics, /healthz and /readyz.
type monitor struct {
	metrics *metrics.Metrics
	// syncBegan is nil between syncs, of which the log does one at a time.
	syncBegan atomic.Pointer[time.Time]
	stopping  atomic.Bool
	adrift    func() bool // nil until it listens

	http    *http.Server // nil until it listens
	address string
	serving sync.WaitGroup
}

func (m *monitor) syncing() (done func()) {
	began := time.Now()
	m.syncBegan.Store(&began)
	return func() {
		m.syncBegan.Store(nil)
		m.metrics.Synced(time.Since(began))
	}
}

// obstacle says why clients should be sent elsewhere, or is empty. Anyone may ask, so it gives no
// detail. A halt or a database that is down is none: clients must come here to be told of those.
func (m *monitor) obstacle(logFailure error) string {
	switch began := m.syncBegan.Load(); {
	case m.stopping.Load():
		return "the gateway is shutting down"
	case logFailure != nil:
		return "the audit log cannot be written"
	case m.adrift != nil && m.adrift():
		return "the fleet's store cannot be reached"
	case began != nil && time.Since(*began) > stalledSync:
		return "the audit log's disk does not answer"
	default:
		return ""
	}
}

// serveMonitor opens the port. The caller has opened the log and the gate.
func (s *Server) serveMonitor(ctx context.Context, address string) error {
	m := s.monitor
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("opening listen.metrics: %w", err)
	}
	s.gate.Observe(m.metrics.Observer())
	m.metrics.WatchLog(s.audit)
	m.adrift = s.gate.Adrift

	routes := http.NewServeMux()
	agents := func() iter.Seq[string] { return maps.Keys(s.gate.Config().Agents) }
	routes.Handle("GET /metrics", m.metrics.Handler(agents, func() metrics.State {
		return metrics.State{
			Status: s.gate.Status(), Ready: m.obstacle(s.audit.Err()) == "", CertificateExpiry: s.certificate.Load().Leaf.NotAfter,
		}
	}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if obstacle := m.obstacle(s.audit.Err()); obstacle != "" {
			http.Error(w, obstacle, http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	m.address = listener.Addr().String()
	m.http = &http.Server{
		Handler: routes, ErrorLog: zap.NewStdLog(s.log), MaxHeaderBytes: 8 << 10,
		ReadTimeout: monitorTimeout, WriteTimeout: monitorTimeout, // an idle connection gets ReadTimeout too
	}
	m.serving.Go(func() {
		if err := m.http.Serve(netutil.LimitListener(listener, s.descriptors.monitors)); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("listen.metrics is no longer served", zap.Error(err))
		}
	})
	s.log.Info("listening", zap.String("protocol", "metrics"), zap.String("address", m.address))
	return nil
}

func (m *monitor) close() error {
	if m.http == nil {
		return nil
	}
	defer m.serving.Wait()
	return m.http.Close()
}

// MetricsAddress returns where the metrics are served, or "" if they are not.
func (s *Server) MetricsAddress() string {
	if s.monitor == nil {
		return ""
	}
	return s.monitor.address
}
