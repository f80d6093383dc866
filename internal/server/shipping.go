package server

import (
	"sync"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/ship"
)

// shipping keeps a shipper running while audit.otlp is configured.
type shipping struct {
	version string

	mu      sync.Mutex
	shipper *ship.Shipper
	closed  bool
}

// configure starts afresh even if nothing has changed: that is how an operator resumes after a refusal.
func (s *shipping) configure(cfg *config.Config, log *zap.Logger) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if s.shipper != nil {
		s.shipper.Stop()
		s.shipper = nil
	}
	if cfg.OTLP.Endpoint == "" {
		return ship.Release(cfg.StateDir)
	}
	s.shipper, err = ship.Start(cfg.StateDir, cfg.OTLP, s.version, log)
	return err
}

// close comes after the log's, so that the last checkpoint leaves too.
func (s *shipping) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.shipper != nil {
		s.shipper.Drain()
	}
}
