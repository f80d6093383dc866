// Package ship sends an audit log to an OpenTelemetry receiver, as OTLP logs over HTTP.
//
// It reads the log's files and shares no lock or queue with a call, so no receiver can slow one. It
// sends only what the published checkpoint covers, since a failed sync can still cut later records.
// One request is under way at a time, and the cursor moves only once the receiver has answered it.
package ship

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
)

const (
	pollEvery    = 500 * time.Millisecond // the log is signed once a second
	firstBackoff = 500 * time.Millisecond
	maxBackoff   = 30 * time.Second
	// drainFor is how long a gateway that is stopping waits for its last records to leave.
	drainFor = 3 * time.Second
	// minRequestBytes is the lowest limit that is kept, or a stray 413 could leave one record to a request.
	minRequestBytes = 16 << 10
)

// A Shipper ships one log to one receiver.
type Shipper struct {
	stateDir, version string
	log               *zap.Logger
	receiver          *receiver

	// These belong to the goroutine once it runs.
	cursor, saved cursor.Cursor
	// requestBytes limits a request's records. It falls when the receiver finds a request too large.
	requestBytes int

	cancel   context.CancelFunc
	draining chan struct{}
	running  sync.WaitGroup
}

// Start ships the log of a state folder, which the caller has open. When it returns, retention is held.
func Start(stateDir string, target config.OTLP, version string, log *zap.Logger) (*Shipper, error) {
	s := &Shipper{
		stateDir: stateDir, version: version, log: log, receiver: newReceiver(target, version),
		requestBytes: maxBatchBytes, draining: make(chan struct{}),
	}
	var err error
	if s.saved, err = cursor.Load(stateDir); err != nil {
		log.Warn("audit.otlp has lost its place, and ships the whole log again", zap.Error(err))
	}
	s.cursor = s.saved
	s.cursor.Active, s.cursor.Failure, s.cursor.Stopped = true, "", false
	if _, _, _, err = s.locate(); err == nil {
		err = s.save()
	}
	if err != nil {
		return nil, fmt.Errorf("starting audit.otlp: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.running.Go(func() { s.run(ctx) })
	return s, nil
}

// Release ends the hold on retention of a log that is no longer shipped, and keeps its place.
func Release(stateDir string) error {
	saved, err := cursor.Load(stateDir)
	if err == nil && !saved.Active {
		return nil
	}
	return (&cursor.Cursor{Log: saved.Log, Place: saved.Place}).Save(stateDir)
}

// Stop abandons the request under way. The next shipper sends it again.
func (s *Shipper) Stop() {
	s.cancel()
	s.running.Wait()
	s.receiver.client.CloseIdleConnections()
}

// Drain is Stop after a short, last attempt to send all that is signed. It is called at most once.
func (s *Shipper) Drain() {
	close(s.draining)
	defer time.AfterFunc(drainFor, s.cancel).Stop()
	s.running.Wait()
	s.Stop()
}

func (s *Shipper) run(ctx context.Context) {
	for last := false; ; last = !s.pause(ctx, pollEvery) {
		switch err := s.pass(ctx); {
		case ctx.Err() != nil, errors.Is(err, context.Canceled):
			return
		case errors.Is(err, errFinal):
			s.cursor.Stopped = true
			s.fail(err)
			return
		case err != nil:
			s.fail(err)
		}
		if last {
			return
		}
	}
}

// pause reports whether it has waited for the whole time, and the shipper is to go on.
func (s *Shipper) pause(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
		return true
	case <-s.draining:
	case <-ctx.Done():
	}
	return false
}

// locate finds the cursor in the log as it is now, or moves the cursor to the log's start.
func (s *Shipper) locate() (snapshot *logfile.Snapshot, end int64, at logfile.Position, err error) {
	if snapshot, err = logfile.Snap(s.stateDir); err != nil {
		return nil, 0, at, err
	}
	signed, err := snapshot.Published()
	if err != nil {
		return nil, 0, at, err
	}
	if at, err = s.cursor.Locate(snapshot, signed); errors.Is(err, cursor.ErrForeign) {
		s.log.Warn("audit.otlp ships the whole log again", zap.Error(err), zap.Int64("shipped", s.cursor.Next))
		s.cursor, err = cursor.Cursor{Active: true}, nil
	}
	s.cursor.Log = signed.Origin
	if files := snapshot.Files; len(files) > 0 && files[0].First > s.cursor.Next {
		s.log.Warn("audit.otlp begins at the first record that is left; earlier ones were removed unshipped",
			zap.Int64("shipped", s.cursor.Next), zap.Int64("first", files[0].First))
		s.cursor.Place = cursor.Place{Next: files[0].First}
	}
	return snapshot, signed.Size, at, err
}

// pass sends all that is signed by now.
func (s *Shipper) pass(ctx context.Context) error {
	snapshot, end, at, err := s.locate()
	if err != nil {
		return err
	}
	if s.cursor.Next >= end {
		s.cursor.Failure = ""
		return s.save()
	}
	reader := logfile.NewReader(snapshot.Files, at)
	defer reader.Close()
	b := &batch{log: s.cursor.Log, key: snapshot.PublicKey, version: s.version, end: s.cursor.Place}
	for seq := s.cursor.Next; seq < end; seq++ {
		line, readErr := read(reader, seq)
		if readErr != nil {
			if err := s.send(ctx, b, 0); err != nil {
				return err
			}
			next, noted := logfile.AfterLoss(snapshot.Files, seq)
			if !noted || line.Position == (logfile.Position{File: next}) && snapshot.Files[next].First == seq {
				return readErr
			}
			s.log.Warn("audit.otlp goes on after records that were lost before they could be shipped",
				zap.Int64("from", seq), zap.Int64("next", snapshot.Files[next].First))
			reader.Seek(logfile.Position{File: next})
			seq = snapshot.Files[next].First - 1
			continue
		}
		b.add(line.Bytes, cursor.After(snapshot.Files[line.File], line, seq))
		if err := s.send(ctx, b, maxBatchBytes); err != nil {
			return err
		}
	}
	return s.send(ctx, b, 0)
}

// read returns the next line, if it is record number seq and is whole.
func read(reader *logfile.Reader, seq int64) (logfile.Line, error) {
	line, err := reader.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return line, err
	}
	if head, ok := logfile.ParseHead(line.Bytes); !ok || line.Torn || head.Seq != seq || !logfile.Intact(line.Bytes) {
		return line, fmt.Errorf("record %d of the audit log is damaged or missing; run `selectgate audit verify`", seq)
	}
	return line, nil
}

// send delivers a batch until at most leave bytes are left of it. Where the receiver objects to a
// request's content, it goes on with half as much, and so comes to the one record that is the cause.
// That is sent shortened: an agent chooses its statements, and must not be able to stop the shipping.
func (s *Shipper) send(ctx context.Context, b *batch, leave int) error {
	for limit := s.requestBytes; b.bytes > leave || limit == 0; {
		count, bytes := b.front(limit)
		body, err := b.encode(count)
		if err != nil {
			return err
		}
		switch answer, err := s.deliver(ctx, body); {
		case err == nil:
			if line := b.entries[0].line; line.shortened > 0 {
				s.log.Warn("the receiver of audit.otlp rejected a record, and has taken a shortened form", zap.Int64("record", s.cursor.Next), zap.Int("bytes", len(line.text)))
				s.cursor.Shortened++
				limit = s.requestBytes
			}
			if err := s.advance(b.drop(count, bytes), answer); err != nil {
				return err
			}
		case !answer.badContent:
			return err
		case count > 1:
			limit = bytes / 2
			if kept := max(limit, minRequestBytes); answer.tooLarge && kept < s.requestBytes {
				s.requestBytes = kept
				s.log.Warn("the receiver of audit.otlp found a request too large, and gets smaller ones", zap.Int("bytes", len(body)))
			}
		case b.shorten():
			// It goes alone. The limit had fallen only because of it, so later requests may be larger again.
			limit, s.requestBytes = 0, max(s.requestBytes, bytes/2)
		default:
			return fmt.Errorf("%w, although its %d bytes held only the shortest form of record %d", err, len(body), s.cursor.Next)
		}
	}
	return nil
}

// advance moves the cursor past a request that the receiver has taken.
func (s *Shipper) advance(end cursor.Place, answer answer) error {
	if s.cursor.Failure != "" {
		s.log.Info("audit.otlp is shipping again")
	}
	if answer.rejected > 0 {
		s.log.Error("the receiver of audit.otlp rejected some records, which retention now keeps", zap.Int64("rejected", answer.rejected),
			zap.Int64("from", s.cursor.Next), zap.String("message", answer.message))
		s.cursor.RejectedFrom = s.cursor.Held()
		s.cursor.Rejected += answer.rejected
	} else if answer.message != "" {
		s.log.Warn("the receiver of audit.otlp sent a warning", zap.String("message", answer.message))
	}
	s.cursor.Place, s.cursor.Failure = end, ""
	return s.save()
}

// deliver repeats one request for as long as OTLP allows that. Draining cuts a backoff short for a
// last attempt, but not a wait that the receiver has asked for.
func (s *Shipper) deliver(ctx context.Context, body []byte) (answer, error) {
	for backoff, last := firstBackoff, false; ; backoff = min(2*backoff, maxBackoff) {
		answer, err := s.receiver.post(ctx, body)
		if err == nil || errors.Is(err, errFinal) || ctx.Err() != nil {
			return answer, err
		}
		s.fail(err)
		if last || answer.retryAfter > 0 && !s.pause(ctx, answer.retryAfter) {
			return answer, context.Canceled
		}
		last = !s.pause(ctx, backoff/2+rand.N(backoff/2)-answer.retryAfter)
	}
}

// fail tells the operator, once for each outage, and leaves the latest cause where doctor finds it.
func (s *Shipper) fail(err error) {
	if s.cursor.Stopped {
		s.log.Error("audit.otlp has stopped; mend the cause and run `selectgate reload`", zap.Error(err))
	} else if s.cursor.Failure == "" {
		s.log.Warn("audit.otlp cannot ship, and keeps trying", zap.Error(err))
	}
	s.cursor.Failure = err.Error()
	_ = s.save() // err is the news, and the lag shows either way
}

func (s *Shipper) save() error {
	if s.cursor == s.saved {
		return nil
	}
	if err := s.cursor.Save(s.stateDir); err != nil {
		return fmt.Errorf("saving the cursor: %w", err)
	}
	s.saved = s.cursor
	return nil
}
