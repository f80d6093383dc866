package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"

	"github.com/selectgate/selectgate/internal/host/textfile"
)

// ErrStateDirUnknown is a file so broken that it does not say where the state folder is.
var ErrStateDirUnknown = errors.New("the configuration does not show where the state folder is")

// LoadStateDir returns a file's state_dir. It reads no other value, so it needs none of the secrets.
// A mistake elsewhere in the file does not stop it, since a halt must not depend on a healthy file.
func LoadStateDir(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the configuration: %w", err)
	}
	r := &reader{path: path}
	dir, _ := r.top(r.document(data))
	if r.err() == nil {
		return dir, nil
	}
	if dirs := salvageStateDirs(data, path); len(dirs) == 1 && dirs[0] != "" {
		return dirs[0], nil
	}
	return "", fmt.Errorf("%w\n%w", r.err(), ErrStateDirUnknown)
}

// salvageStateDirs reads each line by itself, and returns the different values of state_dir. One that
// cannot be read is empty.
func salvageStateDirs(data []byte, path string) (dirs []string) {
	text, _ := textfile.Decode(data) // damaged text has no lines
	for line := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == '\n' || c == '\r' }) {
		if !strings.Contains(line, "state_dir") {
			continue
		}
		r := &reader{path: path}
		tokens := lexer.Tokenize(r.variables.mask(strings.TrimSpace(line)))
		for i, key := range tokens[:max(len(tokens)-1, 0)] {
			if key.Value != "state_dir" || tokens[i+1].Type != token.MappingValueType {
				continue
			}
			dir := ""
			if value := tokens[i+1].Next; value != nil && slices.Contains(textTokens, value.Type) && value.NextType() != token.MappingValueType {
				n := node{kind: scalar, text: value.Value}
				if dir = r.file(n, r.text(n)); r.err() != nil {
					dir = ""
				}
			}
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

var textTokens = []token.Type{token.StringType, token.SingleQuoteType, token.DoubleQuoteType}
