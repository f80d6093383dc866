package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/redact"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// Reload reads the configuration and the certificate again, and puts both in force or neither.
// operator is the operating-system user who asked. A change that cannot be recorded is not made.
func (s *Server) Reload(operator string) error {
	_, err := s.reload(operator)
	return err
}

// reload also returns its warnings, which it has logged.
func (s *Server) reload(operator string) (warnings []string, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	old := s.gate.Config()
	cfg, certificate, err := reread(old)
	var found faults
	if err == nil {
		warnings, found, err = s.vet(old, cfg)
	}
	if err != nil {
		err = admin.ConfigError{Err: err}
	} else if err = s.ctx.Err(); err == nil { // a stop cuts the questions short
		if err = s.recordReload(operator, old, cfg); err == nil {
			warnings, err = s.enforce(cfg, found, warnings)
		}
	}
	if err != nil {
		s.log.Error("the reload failed, and the old configuration stays in force", zap.Error(err))
		// What the error quotes is from the file or a DSN, and may be a secret in the wrong place.
		_ = s.audit.Event(audit.Event{Type: "reload", Operator: operator, Policy: old.Hash, Error: redact.Quotations(err.Error())}) // err is the news
		return nil, err
	}
	s.certificate.Store(certificate)
	s.log.Info("reloaded", zap.String("policy", cfg.Hash))
	for _, warning := range warnings {
		s.log.Warn(warning)
	}
	if err := s.shipping.configure(cfg, s.log); err != nil {
		s.log.Error("audit.otlp is not in force", zap.Error(err))
		return nil, fmt.Errorf("the configuration is in force except for audit.otlp; reload again: %w", err)
	}
	return warnings, nil
}

func (s *Server) recordReload(operator string, old, cfg *config.Config) error {
	if _, err := s.audit.AddPolicy(cfg.Policy); err != nil {
		return err
	}
	details := map[string]string{"previous_policy": old.Hash, "changed": strings.Join(cfg.ChangesFrom(old), ", ")}
	return s.audit.Event(audit.Event{Type: "reload", Operator: operator, Policy: cfg.Hash, Details: details})
}

func reread(old *config.Config) (cfg *config.Config, certificate *tls.Certificate, err error) {
	if cfg = old; old.Path != "" {
		if cfg, err = config.Load(old.Path); err != nil {
			return nil, nil, err
		}
	}
	if cfg.StateDir != old.StateDir {
		return nil, nil, errors.New("state_dir has changed, which takes a restart")
	}
	if cfg.Fleet != old.Fleet {
		return nil, nil, errors.New("fleet has changed, which takes a restart")
	}
	if cfg.Listen.Metrics != old.Listen.Metrics {
		return nil, nil, errors.New("listen.metrics has changed, which takes a restart")
	}
	if cfg.Listen.HTTP != old.Listen.HTTP {
		return nil, nil, errors.New("listen.http has changed, which takes a restart")
	}
	// A port that has lost its last database can stay open: nobody can log in there.
	for _, port := range []struct{ key, old, next string }{
		{"postgres", old.Listen.Postgres, cfg.Listen.Postgres},
		{"mysql", old.Listen.MySQL, cfg.Listen.MySQL},
	} {
		if port.next != "" && port.next != port.old {
			return nil, nil, fmt.Errorf("listen.%s is new or has changed, which takes a restart", port.key)
		}
	}
	certificate, err = loadCertificate(cfg)
	return cfg, certificate, err
}
