package gate

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/selectgate/selectgate/audit"
)

func TestHugeTextsTakeTurnsAcrossDatabasesAndInRotationAmongAgents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed, parsed := make(chan struct{}), ""
		for _, who := range strings.Fields("a1 a2 a3 a4 b5") {
			s := &Session{actor: audit.Actor{Agent: who[:1], Database: who[1:]}, current: &call{recorded: true}}
			go func() {
				if err := s.parse(t.Context(), hugeText, func() { parsed += who + " "; <-proceed }); err != nil {
					t.Error(err)
				}
			}()
			synctest.Wait()
		}
		if parsed != "a1 " {
			t.Errorf("%q are parsed at once", parsed)
		}
		close(proceed)
		if synctest.Wait(); parsed != "a1 a2 b5 a3 a4 " {
			t.Errorf("they were parsed in the order %q", parsed)
		}
	})
}
