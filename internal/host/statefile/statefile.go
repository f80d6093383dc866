// Package statefile keeps small files that must survive a crash.
//
// A reader sees the old content or the new, never a mix, and a write that has returned is on disk.
// A file that is damaged, or of another version, is an error and is never taken for an empty one.
// Each file has one writer at a time; the callers see to that.
package statefile

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"` // of Data: against accidents, not against the file's owner
	Data    json.RawMessage `json:"data"`
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Read decodes the file into value. If there is no such file, it leaves value as it is.
func Read(path string, version int, value any) error {
	file, err := open(path)
	switch {
	case file == nil:
		return err
	case file.Version > version:
		return fmt.Errorf("%s has format version %d, from a newer selectgate; this one reads version %d", path, file.Version, version)
	case file.Version != version:
		return fmt.Errorf("%s is damaged: its version does not match", path)
	}
	if err := json.Unmarshal(file.Data, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Check returns an error if the file exists and is damaged or cannot be read.
func Check(path string) error {
	_, err := open(path)
	return err
}

// open returns nil, with no error, if there is no such file.
func open(path string) (*envelope, error) {
	content, err := os.ReadFile(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file envelope
	if err := json.Unmarshal(content, &file); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if file.SHA256 != checksum(file.Data) {
		return nil, fmt.Errorf("%s is damaged: its checksum does not match", path)
	}
	return &file, nil
}

// Missing reports whether there is no such file.
func Missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Write stores value as JSON in a file of mode 0600.
func Write(path string, version int, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	content := fmt.Appendf(nil, `{"version":%d,"sha256":%q,"data":%s}`+"\n", version, checksum(data), data)
	return Replace(path, content)
}
