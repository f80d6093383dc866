// Package server puts a gateway together: the audit log, the gate, the fronts, the control socket
// and the metrics port. It starts them in the order in which they depend on each other, and stops them
// in the reverse.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/server/metrics"
	"github.com/selectgate/selectgate/wire"
	"github.com/selectgate/selectgate/wire/mysql"
	"github.com/selectgate/selectgate/wire/postgres"
)

// Options are what a gateway needs besides its configuration.
type Options struct {
	// Log is the operational log.
	Log     *zap.Logger
	Version string
	// Sync makes a file of the audit log durable. The default is fdatasync.
	Sync func(*os.File) error
}

// A Server is a running gateway.
type Server struct {
	log         *zap.Logger
	audit       *audit.Log
	gate        *gate.Gate
	admin       *admin.Server
	monitor     *monitor // nil unless listen.metrics is set
	shipping    shipping
	certificate atomic.Pointer[tls.Certificate]
	listeners   map[classify.Dialect]net.Listener
	descriptors descriptorPlan
	// started is set once the start is on record, and the stop must be.
	started bool
	// stopWatching ends watchCertificate, once that has begun.
	stopWatching func()

	// ctx ends when the gateway stops, and with it every question to a database.
	ctx    context.Context
	cancel context.CancelFunc
	// warnings are set while inspecting lasts.
	warnings   []string
	inspecting sync.WaitGroup

	fronts sync.WaitGroup
	// reloading orders reloads, and guards stopFollowing, which ends the checks in the background.
	reloading     sync.Mutex
	stopFollowing func()
	// matched holds each agent's policy.VitalEntries as they were when all matched. Those checks own it while they run.
	matched map[string]string
	// Close stops the gateway. Running calls are stopped and their outcomes recorded, and the log gets
	// a last checkpoint. It can be called more than once.
	Close func() error
}

// Start starts a gateway. It does not wait for any database.
func Start(ctx context.Context, cfg *config.Config, options Options) (*Server, error) {
	s := &Server{log: options.Log, listeners: map[classify.Dialect]net.Listener{}, matched: map[string]string{}}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.stopFollowing = func() {}
	s.Close = sync.OnceValue(s.stop)
	if err := s.start(ctx, cfg, options); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, cfg *config.Config, options Options) (err error) {
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return fmt.Errorf("making state_dir: %w", err)
	}
	if s.descriptors, err = planDescriptors(cfg); err != nil {
		return err
	}
	for _, warning := range s.descriptors.warnings(cfg) {
		s.log.Warn(warning)
	}
	logOptions := audit.Options{
		Redact: cfg.Audit.Redact, Retention: cfg.Audit.Retention, Shipped: cfg.OTLP.Endpoint != "", Sync: options.Sync,
		Warn: func(message string) { s.log.Warn(message) },
	}
	if cfg.Listen.Metrics != "" {
		s.monitor = &monitor{metrics: metrics.New(options.Version)}
		s.monitor.metrics.WatchShipping(cfg.StateDir)
		logOptions.Syncing = s.monitor.syncing
	}
	// The log comes first, since it holds the lock on the whole folder.
	if s.audit, err = audit.Open(cfg.StateDir, logOptions); err != nil {
		return fmt.Errorf("opening the audit log: %w", err)
	}
	s.shipping.version = options.Version
	if err := s.shipping.configure(cfg, s.log); err != nil {
		return err
	}
	certificate, err := loadCertificate(cfg)
	if err != nil {
		return err
	}
	s.certificate.Store(certificate)
	if s.gate, err = gate.New(cfg, s.audit, s.log); err != nil {
		return err
	}
	fronts, err := s.listen(ctx, cfg, options.Version)
	if err != nil {
		return err
	}
	if s.monitor != nil {
		if err := s.serveMonitor(ctx, cfg.Listen.Metrics); err != nil {
			return err
		}
	}
	start := audit.Event{Type: "start", Operator: admin.Operator(), Policy: cfg.Hash, Details: map[string]string{"version": options.Version}}
	if err := s.audit.Event(start); err != nil {
		return fmt.Errorf("recording the start: %w", err)
	}
	s.started = true
	s.inspectAtStart(cfg)
	if s.admin, err = admin.Listen(cfg.StateDir, s.gate, s.reload, s.log); err != nil {
		return fmt.Errorf("opening the control socket: %w", err)
	}
	for _, front := range fronts {
		s.fronts.Go(front.Serve)
	}
	s.stopWatching = s.watchCertificate()
	return nil
}

func (s *Server) listen(ctx context.Context, cfg *config.Config, version string) (servers []*wire.Server, err error) {
	addresses := map[classify.Dialect]string{classify.Postgres: cfg.Listen.Postgres, classify.MySQL: cfg.Listen.MySQL, HTTP: cfg.Listen.HTTP}
	fronts := map[classify.Dialect]func(*wire.Conn){}
	if cfg.Listen.Postgres != "" {
		fronts[classify.Postgres] = postgres.Front(s.gate)
	}
	if cfg.Listen.MySQL != "" {
		if fronts[classify.MySQL], err = mysql.Front(s.gate); err != nil {
			return nil, err
		}
	}
	if cfg.Listen.HTTP != "" {
		fronts[HTTP], servers = s.httpFront(fronts, version)
	}
	slots := make(chan struct{}, s.descriptors.clients)
	for _, protocol := range slices.Sorted(maps.Keys(fronts)) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addresses[protocol])
		if err != nil {
			return nil, fmt.Errorf("opening listen.%s: %w", protocol, err)
		}
		s.listeners[protocol] = listener
		servers = append(servers, &wire.Server{
			Listener:       listener,
			Front:          fronts[protocol],
			Certificate:    s.certificate.Load,
			AllowPlaintext: func() bool { return s.gate.Config().TLS.AllowPlaintext },
			Proxies:        func() []netip.Prefix { return s.gate.Config().Proxies },
			Log:            s.log,
			Slots:          slots,
		})
		s.gate.Announce(protocol, listener.Addr().String())
		s.log.Info("listening", zap.String("protocol", string(protocol)), zap.Stringer("address", listener.Addr()))
	}
	return servers, nil
}

// Address returns where a protocol is served, or "" if it is not.
func (s *Server) Address(dialect classify.Dialect) string {
	if listener := s.listeners[dialect]; listener != nil {
		return listener.Addr().String()
	}
	return ""
}

// Shutdown is Close, after the running calls have finished or ctx has ended. Meanwhile the gateway
// takes no connection and is not ready, but the operator's commands work.
func (s *Server) Shutdown(ctx context.Context) error {
	s.log.Info("shutting down; running calls may finish")
	s.stopListening()
	s.gate.Drain(ctx)
	return s.Close()
}

func (s *Server) stopListening() {
	if s.monitor != nil {
		s.monitor.stopping.Store(true)
	}
	for _, listener := range s.listeners {
		_ = listener.Close() // it may be closed already
	}
}

// stop also undoes a start that got only part of the way.
func (s *Server) stop() error {
	var errs []error
	s.cancel()
	s.stopListening()
	if s.stopWatching != nil {
		s.stopWatching()
	}
	if s.admin != nil {
		errs = append(errs, s.admin.Close())
	}
	s.reloading.Lock()
	s.stopFollowing()
	s.reloading.Unlock()
	s.inspecting.Wait()
	if s.gate != nil {
		errs = append(errs, s.gate.Close())
	}
	s.fronts.Wait()
	if s.started {
		errs = append(errs, s.audit.Event(audit.Event{Type: "stop", Operator: admin.Operator(), Policy: s.gate.Config().Hash}))
	}
	if s.audit != nil {
		errs = append(errs, s.audit.Close())
	}
	s.shipping.close()
	if s.monitor != nil { // last, so that a slow stop is not taken for a dead process
		errs = append(errs, s.monitor.close())
	}
	return errors.Join(errs...)
}
