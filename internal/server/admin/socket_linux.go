package admin

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

func peerCredentials(fd int) (peer, error) {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	return peer{uid: int(credentials.Uid), pid: int(credentials.Pid)}, nil
}

// loginUID returns the user who logged in to start the process, which su and sudo leave as it is.
func loginUID(pid int) (int, bool) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", pid))
	if err != nil {
		return 0, false
	}
	uid, err := strconv.ParseInt(string(text), 10, 32) // the value for "unset" is out of this range
	return int(uid), err == nil
}

// shortAlias gives a folder a short name until release is called.
func shortAlias(dir string) (alias string, release func(), err error) {
	folder, err := os.Open(filepath.Clean(dir))
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", folder.Fd()), func() { _ = folder.Close() }, nil
}
