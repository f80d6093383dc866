package doctor

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/host/statefile"
	"github.com/selectgate/selectgate/internal/server"
)

// A running gateway has these files in memory, so their loss shows only when the next start fails.

// checkKey looks for the key that signed the log's checkpoint. checkLog verifies that signature.
func checkKey(stateDir string) Report {
	snapshot, err := logfile.Snap(stateDir)
	if err != nil { // which checkLog reports
		return nil
	}
	path := snapshot.Dir + ".key"
	finding := Finding{
		ID: SigningKey, Severity: Problem, Summary: "the audit log's signing key cannot be used, so the next start will fail",
		Fix: fmt.Sprintf("Restore %s from a backup. Or stop the gateway and move the audit folder aside as evidence, and a new log will begin.", path),
	}
	private, err := logfile.ReadSmall(path)
	if err != nil {
		finding.Details = []string{err.Error()}
		return Report{finding}
	}
	key, err := note.NewSigner(strings.TrimSpace(private))
	if err != nil {
		finding.Details = []string{path + " is not a key"}
		return Report{finding}
	}
	_, err = note.Open([]byte(snapshot.Checkpoint), note.VerifierList())
	checkpoint, ok := errors.AsType[*note.UnverifiedNoteError](err)
	if !ok || !slices.ContainsFunc(checkpoint.Note.UnverifiedSigs, func(s note.Signature) bool { return s.Hash == key.KeyHash() }) {
		finding.Details = []string{path + " did not sign this log's checkpoint"}
		return Report{finding}
	}
	return Report{passed(SigningKey, "the audit log's signing key is in place")}
}

func checkStateFiles(cfg *config.Config) Finding {
	finding := Finding{
		ID: StateFiles, Severity: Problem, Summary: "a file that the gateway needs cannot be used, so the next start will fail",
		Fix: "Restore it from a backup. The manual's page on incidents says what deleting a state file does.",
	}
	if err := server.CheckCertificate(cfg); err != nil {
		finding.Details = append(finding.Details, err.Error())
	}
	for _, name := range []string{"halts.json", "logins.json", "budgets.json", "fleet.json"} {
		if err := statefile.Check(filepath.Join(cfg.StateDir, name)); err != nil {
			finding.Details = append(finding.Details, err.Error())
		}
	}
	if finding.Details != nil {
		return finding
	}
	return passed(StateFiles, "the certificate and the state files can be read")
}
