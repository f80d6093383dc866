package gate

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	fleetFile    = "fleet.json"
	fleetVersion = 1
)

// A membership keeps a gate in step with a fleet. Calls never wait on it: they read the gate's own
// halts and logins, which it brings up to date at every beat, and halts.refusal stops them once it
// has failed to for fleet.Grace.
type membership struct {
	gate  *Gate
	store *fleet.Store
	path  string
	stop  func()

	// merging is held while facts are read, merged and posted. It guards version, that of the latest merge.
	merging sync.Mutex
	version string
	// changed is set when the gate may know something that the store does not.
	changed atomic.Bool
	// failure is why the latest beat failed, or nil.
	failure atomic.Pointer[error]

	// state is replaced under merging. saving is held across a write, and saved is what the file holds.
	state  atomic.Pointer[savedMembership]
	saving sync.Mutex
	saved  *savedMembership
}

type savedMembership struct {
	// ID names this gateway's claims, so that after a restart its spending is not counted twice.
	ID string `json:"id"`
	// Lifted has the ids of the halts that have been resumed, oldest first.
	Lifted []string `json:"lifted"`
}

// joinFleet returns once the gate is in step with the store, if the configuration names one.
func (g *Gate) joinFleet() error {
	cfg := g.Config()
	if cfg.Fleet.Address == "" {
		return nil
	}
	m := &membership{gate: g, path: filepath.Join(cfg.StateDir, fleetFile), saved: &savedMembership{}}
	if err := statefile.Read(m.path, fleetVersion, m.saved); err != nil {
		return fmt.Errorf("%w; restore the file, or delete it, which counts this gateway's recent spending twice", err)
	}
	if m.state.Store(m.saved); m.saved.ID == "" {
		m.state.Store(&savedMembership{ID: strings.ToLower(rand.Text()[:10])})
	}
	err := m.save()
	if err == nil {
		m.store, err = fleet.Open(cfg.Fleet, m.state.Load().ID)
	}
	if err != nil {
		return err
	}
	g.fleet, g.halts.fleet = m, m.store
	g.ledger.Join(m.store)
	if err := m.catchUp(fleet.Listen(m.store, m.answer)); err != nil {
		m.store.Close()
		return fmt.Errorf("joining the fleet: %w", err)
	}
	g.log.Info("joined the fleet", zap.Stringer("gateway", m.store.Self()), zap.String("store", cfg.Fleet.Address))
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() { m.keepInStep(done) })
	m.stop = func() {
		close(done)
		beating.Wait()
	}
	return nil
}

// catchUp waits a little for a store that is starting at the same time.
func (m *membership) catchUp(subscribed <-chan struct{}) error {
	for giveUp := time.Now().Add(fleet.Grace); ; time.Sleep(fleet.Beat) {
		err := m.beat(true)
		if err == nil {
			break
		}
		if !errors.Is(err, fleet.ErrSettling) && time.Now().After(giveUp) {
			return err
		}
	}
	select {
	case <-subscribed:
		return nil
	case <-time.After(fleet.Grace):
		return errors.New("the store does not let this gateway subscribe; allow its user the channels selectgate:*")
	}
}

func (m *membership) keepInStep(done <-chan struct{}) {
	ticker := time.NewTicker(fleet.Beat)
	defer ticker.Stop()
	var thorough time.Time
	for {
		select {
		case <-ticker.C:
		case <-done:
			return
		}
		// After a failure the leases may have expired, so all are claimed anew before any call runs.
		all := m.failure.Load() != nil || time.Since(thorough) >= fleet.Renewal
		if all {
			thorough = time.Now()
		}
		if err := m.beat(all); err != nil {
			if m.failure.Swap(&err) == nil {
				m.gate.log.Error("out of step with the fleet; calls are refused if this lasts", zap.Duration("after", fleet.Grace), zap.Error(err))
			}
		} else if m.failure.Swap(nil) != nil {
			m.gate.log.Info("in step with the fleet again")
		}
	}
}

// beat is one round with the store: presence, then halts and logins, then budgets.
func (m *membership) beat(allAccounts bool) error {
	began := time.Now()
	version, attended := m.store.Attend()
	if attended != nil && !errors.Is(attended, fleet.ErrSettling) {
		return attended
	}
	m.merging.Lock()
	behind := version == "" || version != m.version || m.changed.Load()
	m.merging.Unlock()
	if behind {
		if err := m.merge(); err != nil {
			return err
		}
	}
	if allAccounts { // with those that are not used here, so that their claims can be restored from here
		for name, agent := range m.gate.Config().Agents {
			m.gate.ledger.Account(name, agent.Limits)
		}
	}
	if err := m.gate.ledger.Share(allAccounts); err != nil {
		return err
	}
	if attended == nil {
		m.store.Confirm(began)
	}
	return attended
}

// merge leaves the gate and the store each knowing all that the other did.
func (m *membership) merge() (err error) {
	m.merging.Lock()
	defer m.merging.Unlock()
	m.changed.Store(false)
	defer func() { m.changed.CompareAndSwap(false, err != nil) }()
	facts, version, now, err := m.store.Facts()
	if err != nil {
		return err
	}
	missing, obsolete, err := m.mergeHalts(facts)
	if err != nil {
		return err
	}
	m.gate.patrol() // now, as the logins may have to wait for the disk
	missingLogins, obsoleteLogins, err := m.gate.logins.Merge(facts, now)
	if err != nil {
		return err
	}
	m.gate.patrol()
	maps.Copy(missing, missingLogins)
	if obsolete = append(obsolete, obsoleteLogins...); len(missing)+len(obsolete) > 0 {
		err = m.store.Post(missing, obsolete)
	}
	m.version = version
	return err
}

// save brings the file up to date, if it is not. This and the next two do nothing for a single gateway.
func (m *membership) save() error {
	if m == nil {
		return nil
	}
	m.saving.Lock()
	defer m.saving.Unlock()
	current := m.state.Load()
	if current == m.saved {
		return nil
	}
	if err := statefile.Write(m.path, fleetVersion, current); err != nil {
		return fmt.Errorf("saving %s: %w", fleetFile, err)
	}
	m.saved = current
	return nil
}

// reconsider has the next beat merge again, as a new configuration can end tokens or make room for some.
func (m *membership) reconsider() {
	if m != nil {
		m.changed.Store(true)
	}
}

// leave gives back what the gate holds. Its sessions have ended.
func (m *membership) leave() {
	if m == nil {
		return
	}
	m.stop()
	if m.store.InStep() {
		_ = m.gate.ledger.Share(true) // failing that, the leases expire
	}
	m.store.Close()
}

// Adrift reports whether the gate refuses every call because it is out of step with its fleet.
func (g *Gate) Adrift() bool { return g.fleet != nil && !g.fleet.store.InStep() }
