package admin

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
)

// maxSocketPath fits sun_path on every system: it has 104 bytes on macOS and 108 on Linux.
const maxSocketPath = 103

// withSocketPath calls use with a path to the socket that is short enough to bind or connect to.
func withSocketPath(stateDir string, use func(path string) error) error {
	stateDir, err := filepath.Abs(stateDir) // a name that starts with @ would mean an abstract socket
	if err != nil {
		return err
	}
	if path := filepath.Join(stateDir, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	alias, release, err := shortAlias(stateDir)
	if err != nil {
		return err
	}
	defer release()
	return use(filepath.Join(alias, socketName))
}

// A peer is a process, as the kernel describes it.
type peer struct {
	uid int
	pid int // 0 where the system does not say
}

func peerOf(conn *net.UnixConn) (p peer, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return peer{}, err
	}
	controlErr := raw.Control(func(fd uintptr) { p, err = peerCredentials(int(fd)) })
	return p, cmp.Or(controlErr, err)
}

// mayControl admits root besides the gateway's user, since no file mode keeps root out anyway.
func (p peer) mayControl(gatewayUID int) bool { return p.uid == gatewayUID || p.uid == 0 }

// Operator names the user of this process as the audit log does.
func Operator() string { return peer{uid: os.Geteuid(), pid: os.Getpid()}.name() }

// name also gives the person behind a sudo, where the kernel keeps track of that.
func (p peer) name() string {
	if uid, ok := loginUID(p.pid); ok && uid != p.uid {
		return fmt.Sprintf("%s (logged in as %s)", userName(p.uid), userName(uid))
	}
	return userName(p.uid)
}

func userName(uid int) string {
	if found, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return found.Username
	}
	return "uid " + strconv.Itoa(uid)
}
