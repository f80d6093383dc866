package proto

import "strings"

// A Setting is one from a startup packet, as it was written there.
type Setting struct{ Name, Value string }

// NoSetting marks a word in the startup parameter "options" that sets nothing.
const NoSetting = "options "

// ParseOptions reads "-c name=value" and "--name=value". Any other word comes back under a name that
// begins with NoSetting, which no setting has.
func ParseOptions(options string) (settings []Setting) {
	words := splitOptions(options)
	for i := 0; i < len(words); i++ {
		word := words[i]
		if word == "-c" && i+1 < len(words) {
			i++
			word += words[i]
		}
		name, value, assigned := strings.Cut(word, "=")
		if assigned && (strings.HasPrefix(name, "-c") || strings.HasPrefix(name, "--")) {
			name = strings.ReplaceAll(name[2:], "-", "_")
		} else {
			name = NoSetting + name
		}
		settings = append(settings, Setting{Name: name, Value: value})
	}
	return settings
}

// splitOptions splits at white space, except where a backslash comes before it.
func splitOptions(options string) (words []string) {
	var word []byte
	for i := 0; i <= len(options); i++ {
		switch {
		case i == len(options) || strings.IndexByte(" \t\n\r\f\v", options[i]) >= 0:
			if len(word) > 0 {
				words, word = append(words, string(word)), word[:0]
			}
		case options[i] == '\\' && i+1 < len(options):
			i++
			word = append(word, options[i])
		default:
			word = append(word, options[i])
		}
	}
	return words
}
