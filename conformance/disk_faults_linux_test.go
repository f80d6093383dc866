package conformance_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestFullDiskRefusesCallsUntilSpaceIsFreed(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		g := testgate.Prepare(t, testgate.Setup{Server: server, Limits: ample, Tail: otherAgent})
		if err := os.Mkdir(g.StateDir, 0o700); err != nil {
			t.Fatal(err)
		}
		if err := unix.Mount("tmpfs", g.StateDir, "tmpfs", 0, "size=32m,nr_inodes=64,mode=700"); err != nil {
			t.Skipf("mounting a small disk: %v; TestFilesThatCannotGrowRefuseCallsUntilTheyCan needs no privilege", err)
		}
		t.Cleanup(func() {
			if err := unix.Unmount(g.StateDir, unix.MNT_DETACH); err != nil {
				t.Error(err)
			}
		})
		startChild(t, g)
		newTrial(t, g).outlastLogOutage(syscall.ENOSPC, func() func() { return fill(t, g.StateDir) })
	})
}

// fill takes all the space of a folder's disk, until free is called. It takes the inodes too, since the
// log frees the journal's space as it retries, and that can be enough to serve a call or two.
func fill(t *testing.T, dir string) (free func()) {
	t.Helper()
	dir = filepath.Join(dir, "ballast")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	ballast, err := os.CreateTemp(dir, "")
	if err != nil {
		t.Fatal(err)
	}
	defer ballast.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = ballast.Write(block)
	}
	var inodeErr error
	for inodeErr == nil {
		_, inodeErr = os.MkdirTemp(dir, "")
	}
	if !errors.Is(err, syscall.ENOSPC) || !errors.Is(inodeErr, syscall.ENOSPC) {
		t.Fatal(err, inodeErr)
	}
	return func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Fatal(err)
		}
	}
}

func TestFilesThatCannotGrowRefuseCallsUntilTheyCan(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f, gateway := startChildTrial(t, testgate.Setup{Server: server, Limits: ample})
		var usual unix.Rlimit
		limit := func(to, from *unix.Rlimit) {
			if err := unix.Prlimit(gateway.Process.Pid, unix.RLIMIT_FSIZE, to, from); err != nil {
				t.Fatal(err)
			}
		}
		limit(nil, &usual)
		f.outlastLogOutage(syscall.EFBIG, func() func() {
			limit(&unix.Rlimit{Cur: 100, Max: usual.Max}, nil) // so that a new file, too, gets only part of a record
			return func() { limit(&usual, nil) }
		})
	})
}
