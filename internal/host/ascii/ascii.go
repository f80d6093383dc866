// Package ascii tells the text that reads the same in every encoding which the gateway accepts.
package ascii

import "unicode/utf8"

// Is reports whether every byte of text is ASCII.
func Is(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
