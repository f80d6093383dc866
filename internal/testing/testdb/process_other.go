//go:build !linux

package testdb

import "syscall"

// Only Linux has a parent-death signal. Elsewhere a server outlives a parent that is killed.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
