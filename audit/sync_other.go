//go:build !linux

package audit

import "os"

// On macOS only Sync, which asks for F_FULLFSYNC, reaches the medium.
func syncData(file *os.File) error { return file.Sync() }
