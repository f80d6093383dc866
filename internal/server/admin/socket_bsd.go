//go:build darwin || freebsd

package admin

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func peerCredentials(fd int) (peer, error) {
	credentials, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	return peer{uid: int(credentials.Uid)}, nil
}

func loginUID(int) (int, bool) { return 0, false }

// shortAlias gives a folder a short name until release is called.
func shortAlias(dir string) (alias string, release func(), err error) {
	private, err := os.MkdirTemp("/tmp", "selectgate") // $TMPDIR is itself long on macOS
	if err != nil {
		return "", nil, err
	}
	alias, release = filepath.Join(private, "state"), func() { _ = os.RemoveAll(private) }
	if err := os.Symlink(dir, alias); err != nil {
		release()
		return "", nil, err
	}
	return alias, release, nil
}
