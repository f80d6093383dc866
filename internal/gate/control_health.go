package gate

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// DatabaseStatus is what came of the latest login to a database, whoever made it.
type DatabaseStatus struct {
	Name    string           `json:"name"`
	Dialect classify.Dialect `json:"dialect"`
	// State is "up", "down", "failing" if logins work but the catalog cannot be read, or "unknown" until the first login has ended.
	State   string    `json:"state"`
	Checked time.Time `json:"checked,omitzero"`
	// Silent is set if a later login is under way, and has had no answer yet.
	Silent bool `json:"silent,omitempty"`
	// Host is the one that took the login.
	Host string `json:"host,omitempty"`
	// LastError stays after the database has come back, until the next reload.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

const (
	// healthAge is how old the latest login may be before a status makes another. Nothing else does, so
	// a gateway that nobody watches lets an idle database sleep.
	healthAge = 2 * time.Second
	// healthPatience is how long a status waits for that login. It goes on, for the next status to see.
	healthPatience = 500 * time.Millisecond
)

// pings are the logins that are under way for a status, one at most for each database.
type pings struct {
	mu      sync.Mutex
	cancels map[string]context.CancelFunc
}

// start returns a channel that is closed when the login has ended, or nil if one is under way already.
func (p *pings) start(name string, target dsn.Target) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cancels[name] != nil {
		return nil
	}
	if p.cancels == nil {
		p.cancels = map[string]context.CancelFunc{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.cancels[name] = cancel
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		_ = inspect.Ping(ctx, target) // the target keeps the outcome
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.cancels, name)
	}()
	return done
}

func (p *pings) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cancel := range p.cancels {
		cancel()
	}
}

func (g *Gate) databaseStatus(targets map[string]dsn.Target) (list []DatabaseStatus) {
	var awaited []<-chan struct{}
	recently := time.Now().Add(-healthAge)
	for name, target := range targets {
		if target.Health().Checked.Before(recently) {
			if done := g.pings.start(name, target); done != nil {
				awaited = append(awaited, done)
			}
		}
	}
	patience, cancel := context.WithTimeout(context.Background(), healthPatience)
	defer cancel()
	for _, done := range awaited {
		select {
		case <-done:
		case <-patience.Done():
		}
	}
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		health := targets[name].Health()
		line := DatabaseStatus{
			Name: name, Dialect: targets[name].Dialect, State: "down", Checked: health.Checked.UTC(),
			LastError: clip(health.LastError, maxErrorBytes), LastErrorAt: health.LastErrorAt.UTC(),
		}
		if health.Server != (dsn.Server{}) {
			line.State, line.Host, line.Silent = "up", health.Server.String(), health.Checked.Before(recently)
		} else if health.Checked.IsZero() {
			line.State = "unknown"
		}
		if health.Unread {
			line.State = "failing"
		}
		list = append(list, line)
	}
	return list
}
