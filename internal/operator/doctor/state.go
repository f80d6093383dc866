package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

const (
	othersWrite  fs.FileMode = 0o022
	othersAccess fs.FileMode = 0o077
)

func ownerOf(info fs.FileInfo) uint32 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Uid
	}
	return 0
}

// openAncestors lists the folders above path in which a user other than root and owner could put
// something else in its place.
func openAncestors(path string, owner uint32) (details []string) {
	for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
		switch info, err := os.Stat(dir); {
		case err != nil:
			details = append(details, err.Error())
		case info.Mode()&0o002 != 0 && info.Mode()&fs.ModeSticky == 0: // a group can be the owner's own, or a pod's
			details = append(details, fmt.Sprintf("the folder %s above it has mode %04o", dir, info.Mode().Perm()))
		case ownerOf(info) != 0 && ownerOf(info) != owner && owner != 0:
			details = append(details, fmt.Sprintf("the folder %s above it belongs to user %d", dir, ownerOf(info)))
		}
	}
	return details
}

// resolve follows links, whose own modes mean nothing.
func resolve(path string) (string, fs.FileInfo, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", nil, err
	}
	info, err := os.Stat(path)
	return path, info, err
}

func checkStateDir(dir string) Finding {
	finding := Finding{
		ID: StateDir, Severity: Problem, Summary: "other users could change or replace the audit log",
		Fix: fmt.Sprintf("Run `chmod -R go-rwx %s`, give all of it to the gateway's user, and keep it below folders that only that user or root can write.", ShellWord(dir)),
	}
	root, top, err := resolve(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Finding{ID: StateDir, Severity: Warning, Summary: dir + " does not exist yet", Fix: "Start the gateway, which makes it with mode 0700."}
	case err != nil:
		finding.Summary, finding.Details, finding.Fix = "the state folder cannot be examined", []string{err.Error()}, "Run doctor as the gateway's user."
		return finding
	}
	finding.Details = openAncestors(root, ownerOf(top))
	var readable []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error { // Stat and ReadDir below report what it would
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrNotExist): // the gateway replaces files as it runs
		case err != nil:
			finding.Details = append(finding.Details, err.Error())
		case entry != nil && entry.Name() == "lost+found":
			return fs.SkipDir
		case info.IsDir() && unix.Access(path, unix.R_OK) != nil:
			finding.Details = append(finding.Details, path+" cannot be listed by this user")
			return fs.SkipDir
		case ownerOf(info) != ownerOf(top) && ownerOf(info) != 0:
			finding.Details = append(finding.Details, fmt.Sprintf("%s belongs to user %d", path, ownerOf(info)))
		case info.Mode()&othersWrite != 0:
			finding.Details = append(finding.Details, fmt.Sprintf("%s has mode %04o", path, info.Mode().Perm()))
		case path == root && info.Mode()&othersAccess != 0:
			readable = append(readable, fmt.Sprintf("%s has mode %04o", path, info.Mode().Perm()))
		}
		return nil
	})
	switch {
	case finding.Details != nil:
		return finding
	case readable != nil:
		return Finding{
			ID: StateDir, Severity: Note, Summary: "only its owner can write the state folder, but others can look into it", Details: readable,
			Fix: fmt.Sprintf("Run `chmod 700 %s`.", ShellWord(dir)),
		}
	}
	return passed(StateDir, "only its owner can read or write the state folder")
}

func checkConfigFile(cfg *config.Config) Finding {
	finding := Finding{
		ID: ConfigFile, Severity: Problem, Summary: "other users could change the policy",
		Fix: fmt.Sprintf("Run `chmod 600 %s`, and keep it below folders that only its owner or root can write.", ShellWord(cfg.Path)),
	}
	path, info, err := resolve(cfg.Path)
	if err != nil {
		finding.Summary, finding.Details = "the configuration file cannot be examined", []string{err.Error()}
		return finding
	}
	mode := fmt.Sprintf("%s has mode %04o", path, info.Mode().Perm())
	if finding.Details = openAncestors(path, ownerOf(info)); info.Mode()&othersWrite != 0 {
		finding.Details = append(finding.Details, mode)
	}
	switch {
	case finding.Details != nil:
		return finding
	case info.Mode()&0o004 != 0:
		finding.Severity, finding.Summary, finding.Details = Note, "every user can read the configuration, with any password or hash in it", []string{mode}
		return finding
	}
	return passed(ConfigFile, "only its owner can change the configuration")
}

const (
	// scantSpace is one agent's default log_bytes_per_hour, and noSpace is one file of the log.
	scantSpace = 1 << 30
	noSpace    = 64 << 20
)

func checkSpace(dir string) Finding {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	for errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) { // where it will be made
		dir = filepath.Dir(dir)
		err = unix.Statfs(dir, &stat)
	}
	if err != nil {
		return Finding{ID: Space, Severity: Warning, Summary: "the free space cannot be read: " + err.Error(), Fix: "Run doctor as the gateway's user."}
	}
	return judgeSpace(stat.Bavail * uint64(stat.Bsize))
}

func judgeSpace(free uint64) Finding {
	finding := passed(Space, "%s MiB are free for the audit log", export.Thousands(int64(free>>20)))
	if free < scantSpace {
		finding.Severity, finding.Summary = Warning, "only "+finding.Summary+", and when it is full every call is refused"
		finding.Fix = "Free some space, set audit.retention, or move state_dir to a larger disk."
	}
	if free < noSpace {
		finding.Severity = Problem
	}
	return finding
}

func checkLog(ctx context.Context, stateDir string) Finding {
	var summary logfile.Summary
	snapshot, err := logfile.Snap(stateDir)
	if err == nil {
		summary, err = new(evidence.Scan).Run(ctx, snapshot)
	}
	switch {
	case errors.Is(err, logfile.ErrNoLog):
		return Finding{ID: Integrity, Severity: Warning, Summary: "there is no audit log yet", Fix: "Start the gateway."}
	case err != nil:
		return Finding{ID: Integrity, Severity: Problem, Summary: "the audit log cannot be read", Details: []string{err.Error()}, Fix: "Run doctor as the gateway's user."}
	case summary.Damage != nil:
		return Finding{
			ID: Integrity, Severity: Problem, Summary: "the audit log does not verify", Details: []string{summary.Damage.Error()},
			Fix: "Find out who changed it, with `selectgate audit verify`. Then restore it, or stop the gateway and move the audit folder aside as evidence.",
		}
	}
	return passed(Integrity, "the audit log verifies: %s, %s of them signed so far",
		export.Plural(summary.End-summary.First, "record"), export.Thousands(max(summary.Signed-summary.First, 0)))
}
