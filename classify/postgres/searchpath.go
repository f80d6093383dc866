package postgres

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	systemSchema = "pg_catalog"
	// maxName is the length in bytes to which the server cuts a name.
	maxName = 63
	// maxSchemas bounds a search path that a client sets.
	maxSchemas = 256
)

// SearchPath returns the text for [Session] that the Values of a search_path setting amount to.
func SearchPath(schemas []string) string {
	quoted := make([]string, len(schemas))
	for i, schema := range schemas {
		quoted[i] = `"` + strings.ReplaceAll(schema, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ", ")
}

// setPath follows a change of the search path.
func (j *judge) setPath(text string) {
	path := j.pathOf(text)
	if path == nil {
		j.losePath()
		return
	}
	j.path, j.lastPath, j.resolved, j.overloads = path, path, nil, nil
}

// pathOf returns the schemas that a value of search_path has the server search, or nil if it is malformed.
func (j *judge) pathOf(text string) []string {
	schemas, ok := splitNames(text, ',')
	if !ok {
		return nil
	}
	path := make([]string, 0, len(schemas)+1)
	if !slices.Contains(schemas, systemSchema) {
		path = append(path, systemSchema)
	}
	j.spend(len(schemas))
	for _, schema := range schemas {
		if schema == "$user" {
			schema = j.session.User
		}
		// A session that can create nothing has nothing in pg_temp.
		if schema != "" && schema != "pg_temp" && !j.catalog.Closed[schema] {
			path = append(path, schema)
		}
	}
	return path
}

// losePath notes that the search path is no longer known. The end of a transaction, for one, may
// undo a SET from an earlier message.
func (j *judge) losePath() {
	if j.path != nil {
		j.path, j.resolved, j.overloads = nil, nil, nil
	}
}

// splitNames reads a list of names as the server reads search_path, or with dots a regclass.
func splitNames(text string, separator byte) ([]string, bool) {
	const space = " \t\n\r\f\v"
	names := make([]string, 0, 4)
	if text = strings.TrimLeft(text, space); text == "" {
		return names, true
	}
	for {
		name, rest, ok := cutName(text, space+string(separator))
		if !ok {
			return nil, false
		}
		names = append(names, truncateName(name))
		if rest = strings.TrimLeft(rest, space); rest == "" {
			return names, true
		}
		if rest[0] != separator {
			return nil, false
		}
		text = strings.TrimLeft(rest[1:], space)
	}
}

func cutName(text, stops string) (name, rest string, ok bool) {
	if !strings.HasPrefix(text, `"`) {
		end := strings.IndexAny(text, stops)
		if end < 0 {
			end = len(text)
		}
		return lowerASCII(text[:end]), text[end:], end > 0
	}
	for i := 1; i < len(text); i++ {
		if strings.HasPrefix(text[i:], `""`) {
			i++
		} else if text[i] == '"' {
			return strings.ReplaceAll(text[1:i], `""`, `"`), text[i+1:], true
		}
	}
	return "", "", false
}

func truncateName(name string) string {
	if len(name) <= maxName {
		return name
	}
	end := maxName
	for end > 0 && !utf8.RuneStart(name[end]) {
		end--
	}
	return name[:end]
}
