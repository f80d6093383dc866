package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	maxRequestBytes = 64 << 10
	maxConnections  = 256
	// transferTimeout is how long a command has to send its request, and again to read the answer.
	transferTimeout = 10 * time.Second
	upkeepInterval  = time.Second
)

// A Reloader reads the configuration again and records the attempt. It may be called from several goroutines.
type Reloader func(operator string) (warnings []string, err error)

// A Server answers the control socket of a running gateway.
type Server struct {
	gate   *gate.Gate
	reload Reloader
	log    *zap.Logger
	path   string
	stop   func()
	// listener is only keepUp's once Listen has returned.
	listener *net.UnixListener
	working  sync.WaitGroup
	// unsaved says why the latest upkeep failed, and is nil if it did not.
	unsaved atomic.Pointer[string]
}

// Listen opens the control socket. The caller holds the state folder's lock.
func Listen(stateDir string, g *gate.Gate, reload Reloader, log *zap.Logger) (*Server, error) {
	s := &Server{gate: g, reload: reload, log: log, path: filepath.Join(stateDir, socketName)}
	if err := withSocketPath(stateDir, s.bind); err != nil {
		return nil, fmt.Errorf("opening the control socket %s: %w", s.path, err)
	}
	for _, loss := range g.Lost() {
		log.Warn(loss)
	}
	for _, halt := range g.Halts() {
		log.Warn("a halt is still in force; `selectgate resume` lifts it",
			zap.String("agent", halt.Agent), zap.String("operator", halt.Operator), zap.Time("since", halt.Since))
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = sync.OnceFunc(func() { // a second time, the socket may be another gateway's
		stop()
		s.working.Wait()
		_ = os.Remove(s.path) // one that stays behind does no harm
	})
	s.startAccepting(ctx)
	s.working.Go(func() { s.keepUp(ctx) })
	return s, nil
}

func (s *Server) bind(path string) error {
	// Whoever left a socket here has lost the folder's lock, and so is dead.
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // path may be an alias that is gone by then
	// Until the mode is set, the check of each peer keeps others out.
	if err := os.Chmod(path, 0o600); err != nil {
		return errors.Join(err, listener.Close())
	}
	s.listener = listener
	return nil
}

// Close removes the socket, and waits for the commands that are under way.
func (s *Server) Close() error {
	s.stop()
	return nil
}

func (s *Server) keepUp(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-time.After(upkeepInterval):
		case <-ctx.Done():
		}
		s.restoreSocket(ctx)
		err := s.gate.Upkeep()
		if err == nil {
			s.unsaved.Store(nil)
		} else if problem := "a restart would lose the latest halts or revocations: " + err.Error(); s.unsaved.Swap(&problem) == nil {
			s.log.Error(problem)
		}
	}
}

// restoreSocket opens the socket again if a clean-up has taken it, since no halt could reach the gateway.
func (s *Server) restoreSocket(ctx context.Context) {
	if ctx.Err() != nil || !statefile.Missing(s.path) {
		return
	}
	lost := s.listener
	if withSocketPath(filepath.Dir(s.path), s.bind) != nil { // the folder is gone too, until the audit log makes it again
		return
	}
	_ = lost.Close() // nobody can reach it
	s.startAccepting(ctx)
	s.log.Warn("the control socket was removed, and has been opened again", zap.String("path", s.path))
}

func (s *Server) startAccepting(ctx context.Context) {
	listener := s.listener
	s.working.Go(func() { s.accept(ctx, listener) })
}

func (s *Server) accept(ctx context.Context, listener *net.UnixListener) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	slots := make(chan struct{}, maxConnections)
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // most likely the whole system is out of descriptors
			s.log.Warn("accepting on the control socket", zap.Error(err))
			time.Sleep(100 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		s.working.Go(func() {
			defer func() { <-slots }()
			s.serve(ctx, conn)
		})
	}
}

func (s *Server) serve(ctx context.Context, conn *net.UnixConn) {
	defer func() { _ = conn.Close() }()
	// A deadline fails only on a closed socket, and then so does the read or write.
	_ = conn.SetReadDeadline(time.Now().Add(transferTimeout))
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	answer, err := s.answer(conn)
	if err != nil {
		answer = Answer{Error: err.Error()}
		_, answer.BadConfig = errors.AsType[ConfigError](err)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(transferTimeout))
	_ = json.NewEncoder(conn).Encode(answer) // a command that has left cannot be told
}

func (s *Server) answer(conn *net.UnixConn) (Answer, error) {
	caller, err := peerOf(conn)
	if err != nil {
		return Answer{}, fmt.Errorf("finding out who is calling: %w", err)
	}
	if !caller.mayControl(os.Geteuid()) {
		s.log.Warn("refused another user on the control socket", zap.Int("uid", caller.uid))
		return Answer{}, errors.New("only the gateway's own user may control it; run the command as that user")
	}
	var request Request
	if err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&request); err != nil {
		return Answer{}, fmt.Errorf("the request is not JSON of at most %d bytes: %w", maxRequestBytes, err)
	}
	if request.Version != protocolVersion {
		return Answer{}, fmt.Errorf("the gateway speaks version %d of the control protocol, and this command version %d; use the program that the gateway was started from",
			protocolVersion, request.Version)
	}
	if own := s.gate.Config(); request.Config != "" && !samePath(request.Config, own.Path) {
		return Answer{}, ConfigError{fmt.Errorf("the gateway in %s was not started with %s; name the state folder with --state-dir", own.StateDir, request.Config)}
	}
	answer, err := perform(s.gate, s.reload, caller.name(), request)
	if problem := s.unsaved.Load(); problem != nil && request.Action == Status {
		answer.Status.Problems = append(answer.Status.Problems, *problem)
	}
	return answer, err
}
