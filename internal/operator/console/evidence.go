package console

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// checkpoint returns the log, unless there is none, and its latest signature.
func (c *Console) checkpoint() (*logfile.Snapshot, logfile.Checkpoint, error) {
	snapshot, err := logfile.Snap(c.StateDir)
	if err != nil {
		return nil, logfile.Checkpoint{}, err
	}
	checkpoint, err := snapshot.Published()
	return snapshot, checkpoint, err
}

type evidencePage struct {
	Key        string
	Checkpoint logfile.Checkpoint
	// Found is what `audit verify` prints, if it was asked for.
	Found   []string
	Damaged bool
}

func (c *Console) evidence(v *visit) (any, error) {
	snapshot, checkpoint, err := c.checkpoint()
	if snapshot == nil { // a bad checkpoint is for the verification to report
		return nil, err
	}
	page := evidencePage{Key: snapshot.PublicKey, Checkpoint: checkpoint}
	if !v.Form.Any("verify") {
		return page, nil
	}
	log, err := (&evidence.Scan{Progress: v.progress}).Run(v.ctx, snapshot)
	page.Found, page.Damaged = strings.Split(strings.TrimSpace(export.DescribeLog(&log, logfile.Trust{})), "\n"), log.Damage != nil
	return page, err
}

// download is `audit export`. It takes a POST, since an export is recorded. The browser stays on its
// page meanwhile, where a notice tells how far it has got and how it has ended.
func (c *Console) download(w http.ResponseWriter, r *http.Request) {
	formErr := r.ParseForm()
	f := formOf(r.PostForm)
	job := export.Job{Options: export.Options{Format: f.Get("format"), Events: f.Any("events"), Redact: f.Any("redact")}}
	var filterErr error
	job.Filter, filterErr = f.filter(job.Events)
	if err := cmp.Or(formErr, filterErr, job.Check()); err != nil {
		c.notices.post("bad", "Nothing was exported: "+err.Error())
		seeOther(w, f.With("evidence"))
		return
	}
	var warnings []string
	if unrecorded := admin.RecordExport(r.Context(), c.StateDir, &job, "console"); unrecorded != "" {
		warnings = append(warnings, unrecorded)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf("attachment; filename=selectgate-%s.%s", time.Now().UTC().Format("20060102-150405"), job.Format))
	_ = http.NewResponseController(w).Flush() // a browser that has gone fails the first write
	said, log, err := job.Run(r.Context(), w, c.StateDir, func(done, total int64) {
		c.notices.post("info", fmt.Sprintf("Exporting: %d%% of the log has been read.", done*100/total))
	})
	switch {
	case err != nil:
		c.notices.post("bad", "The export failed: "+err.Error())
		panic(http.ErrAbortHandler) // so that the browser does not keep a part for the whole
	case log.Damage != nil:
		c.notices.post("bad", append(warnings, said, export.Doubt(log.Damage).Error())...)
	default:
		c.notices.report(said, warnings)
	}
}
