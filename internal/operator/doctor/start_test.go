package doctor_test

import (
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/server"
)

func TestWhatWouldFailTheNextStartIsAProblem(t *testing.T) {
	cycle := func(dir string) (*config.Config, error) {
		cfg, err := config.Parse([]byte("state_dir: .\nlisten: {postgres: '127.0.0.1:0'}\ndatabases: {shop: {dsn: 'postgres://u@/shop?host="+dir+"'}}"), filepath.Join(dir, "c.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		gateway, err := server.Start(t.Context(), cfg, server.Options{Log: zap.NewNop()})
		if err == nil {
			err = gateway.Close()
		}
		return cfg, err
	}
	other := t.TempDir()
	if _, err := cycle(other); err != nil {
		t.Fatal(err)
	}
	garble := func(path string) error { return os.WriteFile(path, []byte("{}"), 0o600) }
	swap := func(path string) error { return os.Rename(filepath.Join(other, filepath.Base(path)), path) }
	for _, c := range []struct {
		file, id string
		damage   func(path string) error
	}{
		{"audit.key", doctor.SigningKey, os.Remove},
		{"audit.key", doctor.SigningKey, garble},
		{"audit.key", doctor.SigningKey, swap},
		{"tls.key", doctor.StateFiles, os.Remove},
		{"halts.json", doctor.StateFiles, garble},
		{"logins.json", doctor.StateFiles, garble},
		{"budgets.json", doctor.StateFiles, garble},
	} {
		dir := t.TempDir()
		cfg, err := cycle(dir)
		if before, _ := doctor.Run(t.Context(), cfg, nil).Find(c.id); err != nil || before.Severity != doctor.OK {
			t.Fatalf("a healthy folder gave %+v, %v", before, err)
		}
		if err := c.damage(filepath.Join(dir, c.file)); err != nil {
			t.Fatal(err)
		}
		after, _ := doctor.Run(t.Context(), cfg, nil).Find(c.id)
		if _, err := cycle(dir); err == nil || after.Severity != doctor.Problem {
			t.Errorf("%s: the start gave %v, and doctor %+v", c.file, err, after)
		}
	}
}
