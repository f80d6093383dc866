// Package console serves the operator's web console on loopback.
//
// It is one more client of the control socket and the log, with the authority of the user who runs it.
// Each screen calls what a command calls, and only lays the answer out. It never writes the
// configuration and never reads a row. Every request passes the guard first, and only a POST acts.
package console

import (
	"context"
	"embed"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

// AnyPort is an address for Options.Listen that is always free.
const AnyPort = "127.0.0.1:0"

// ErrNotLoopback is the error for an address that another machine could reach, or for no address at all.
var ErrNotLoopback = errors.New("the console listens on loopback only, as on 127.0.0.1:6590; from another machine, use an SSH tunnel")

//go:embed pages static
var files embed.FS

// Options say where a console listens, and which gateway it shows.
type Options struct {
	Listen   string
	StateDir string
	// Config reads the configuration as it is now. Only what needs it fails if it does.
	Config func() (*config.Config, error)
}

// A Console serves until it is closed.
type Console struct {
	// URL holds the key, which works once.
	URL string

	Options
	server   *http.Server
	stop     context.CancelFunc
	running  sync.WaitGroup
	activity *activity
	notices  notices
}

// Start listens, and begins to read the last day of the log for the overview.
func Start(options Options) (*Console, error) {
	if host, _, err := net.SplitHostPort(options.Listen); err != nil || !config.ValidAddress(options.Listen) || !dsn.IsLoopback(host) {
		return nil, ErrNotLoopback
	}
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Console{Options: options, stop: stop, activity: newActivity()}
	guard := newGuard(c.routes())
	c.URL = "http://" + listener.Addr().String() + "/?key=" + guard.key
	c.server = &http.Server{
		Handler: guard, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: maxRequestBytes,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	c.running.Go(func() { _ = c.server.Serve(listener) }) // which ends at Close
	c.running.Go(func() { c.activity.follow(ctx, options.StateDir) })
	return c, nil
}

// Close ends the console, and any request that it is serving.
func (c *Console) Close() error {
	c.stop()
	defer c.running.Wait()
	return c.server.Close()
}

func (c *Console) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, s := range map[string]screen{
		"/{$}":      {page: "overview", Title: "Overview", Tab: "Overview", Live: true, load: c.overview},
		"/sessions": {page: "sessions", Title: "Sessions", Tab: "Sessions", Live: true, load: c.sessions},
		"/confirm":  {page: "confirm", Title: "Confirm", Tab: "Sessions", load: c.confirm},
		"/refusals": {page: "refusals", Title: "Refusals", Tab: "Refusals", load: c.refusals},
		"/calls":    {page: "calls", Title: "Calls", Tab: "Calls", load: c.calls},
		"/call":     {page: "call", Title: "Call", Tab: "Calls", load: c.call},
		"/access":   {page: "access", Title: "Access", Tab: "Access", load: c.access},
		"/evidence": {page: "evidence", Title: "Evidence", Tab: "Evidence", load: c.evidence},
		// What the screens that are not live ask for, so that they too show a new halt.
		"/banners": {page: "banners", load: func(*visit) (any, error) { return nil, nil }},
	} {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) { c.show(w, r, s) })
	}
	mux.HandleFunc("POST /act", c.act)
	mux.HandleFunc("POST /download", c.download)
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /static/look.css", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/css; charset=utf-8")
		_, _ = io.WriteString(w, export.Style) // a browser that has gone needs no answer
	})
	return mux
}
