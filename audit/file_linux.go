package audit

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func syncData(file *os.File) error {
	for {
		if err := unix.Fdatasync(int(file.Fd())); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// identify asks for no time, unlike os.Stat. Once a file's time has been read, Linux stamps the next write
// finely and journals that, which would cost a lone caller a sixth of its speed.
func identify(path string) (id fileID, size int64, err error) {
	var found unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_SIZE, &found); err != nil {
		return id, 0, &os.PathError{Op: "statx", Path: path, Err: err}
	}
	return fileID{unix.Mkdev(found.Dev_major, found.Dev_minor), found.Ino}, int64(found.Size), nil
}
