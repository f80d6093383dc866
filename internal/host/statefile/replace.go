package statefile

import "os"

// Replace stores content, in a format of its own, in a file of mode 0600.
func Replace(path string, content []byte) error {
	return replace(path, content, func(*os.File) error { return nil })
}
