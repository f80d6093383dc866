package evidence

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A backup reads the journal and the file at different moments, and the journal may have begun again between them.
func TestCopyOfARunningLogVerifiesAndOpens(t *testing.T) {
	const records = "0000000000000000.jsonl"
	for _, order := range [][]string{{records, logfile.JournalFile}, {logfile.JournalFile, records}} {
		for _, pause := range []time.Duration{0, 2 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				dir, backup := t.TempDir(), t.TempDir()
				log := open(t, dir, audit.Options{})
				check(t, os.Mkdir(logfile.Dir(backup), 0o700))
				for _, name := range append([]string{"../audit.key", logfile.PublicKeyFile, logfile.CheckpointFile}, order...) {
					call(log, audit.Intent{SQL: "before the pause"}, audit.OK)
					time.Sleep(pause)
					synctest.Wait()
					call(log, audit.Intent{SQL: "after it"}, audit.OK)
					content := must(os.ReadFile(filepath.Join(logfile.Dir(dir), name)))
					check(t, os.WriteFile(filepath.Join(logfile.Dir(backup), name), content, 0o600))
				}
				copied := must(Verify(backup))
				check(t, open(t, backup, audit.Options{}).Close())
				if restored := must(Verify(backup)); copied.Calls < 8 || restored.Calls != copied.Calls {
					t.Errorf("%v, %v apart: %d calls were copied, and %d restored", order, pause, copied.Calls, restored.Calls)
				}
			})
		}
	}
}
