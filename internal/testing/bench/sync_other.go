//go:build !linux

package main

import "os"

// syncData does what the audit log does where there is no fdatasync.
func syncData(file *os.File) error { return file.Sync() }
