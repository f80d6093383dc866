//go:build !linux

package fleettest

import "os/exec"

func dieWithParent(*exec.Cmd) {}
