//go:build !linux

package audit

import "os"

// On macOS only Sync, which asks for F_FULLFSYNC, reaches the medium.
func syncData(file *os.File) error { return file.Sync() }

func identify(path string) (id fileID, size int64, err error) {
	found, err := os.Stat(path)
	if err != nil {
		return id, 0, err
	}
	return idOf(found), found.Size(), nil
}
