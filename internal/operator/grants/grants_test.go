package grants

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
)

// The scripts are run on real servers by the tests of package doctor.

func TestDefaultLoginsAreValidAndDistinct(t *testing.T) {
	seen := map[string]string{}
	long := strings.Repeat("a", 40)
	for _, name := range []string{"wren", "Wren", "wr en", "wr-en", "wr_en", "größe", "x'; --", long, long + "b", "wren_crm"} {
		for _, database := range []string{"shop", "crm"} {
			login := defaultLogin(&config.Agent{Name: name, Databases: []string{"shop", "crm"}}, database)
			if err := CheckLogin(login); err != nil || seen[login] != "" {
				t.Errorf("%q on %s gets %q, as %q does: %v", name, database, login, seen[login], err)
			}
			seen[login] = name
		}
	}
}
