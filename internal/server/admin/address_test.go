package admin_test

import (
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/configedit"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

func TestNewLoginsNameThePortThatWasPicked(t *testing.T) {
	g := start(t, setup(t, dbtest.Newest(t, classify.Postgres), ""))
	added, err := admin.Add(t.Context(), g.ConfigPath, configedit.Agent{Name: "wren"}, false)
	must(t, err)
	for _, login := range []admin.Login{added.Login, g.token(time.Minute)} {
		if !strings.Contains(login.DSN, "@"+g.Addr+"/") {
			t.Errorf("the gateway is at %s, and the DSN is %s", g.Addr, login.DSN)
		}
	}
}
