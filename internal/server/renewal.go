package server

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

const renewalInterval = 2 * time.Second

// watchCertificate takes up a renewed certificate without a reload. It compares contents, since tools
// renew in many ways: in place, by a rename, or by turning a link, and some keep the file's time.
func (s *Server) watchCertificate() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		reported := ""
		for ticks := time.Tick(renewalInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			switch err := s.renewCertificate(); {
			case err == nil:
				reported = ""
			case err.Error() != reported:
				reported = err.Error()
				s.log.Warn("the certificate's file has changed and cannot be used, so the old one stays in force", zap.Error(err))
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

func (s *Server) renewCertificate() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	certFile, keyFile := certificateFiles(s.gate.Config())
	text, err := os.ReadFile(certFile)
	if err != nil {
		return err
	}
	if slices.EqualFunc(chainIn(text), s.certificate.Load().Certificate, bytes.Equal) {
		return nil
	}
	pair, err := readPair(certFile, keyFile)
	if err != nil {
		return err
	}
	if now := time.Now(); now.Before(pair.Leaf.NotBefore) || now.After(pair.Leaf.NotAfter) {
		return fmt.Errorf("%s is valid only from %s to %s", certFile, pair.Leaf.NotBefore.Format(time.RFC3339), pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	s.certificate.Store(pair)
	s.log.Info("took up a renewed certificate", zap.String("file", certFile), zap.Time("expires", pair.Leaf.NotAfter))
	return nil
}

func chainIn(text []byte) (chain [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			chain = append(chain, block.Bytes)
		}
	}
	return chain
}
