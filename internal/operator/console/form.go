package console

import (
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
)

// A form holds the fields that were filled in. A filter's fields are named as the flags of `audit export`.
type form url.Values

func formOf(values url.Values) form {
	filled := form{}
	for name, list := range values {
		for _, value := range list {
			if strings.TrimSpace(value) != "" {
				filled[name] = append(filled[name], value)
			}
		}
	}
	return filled
}

// Get returns a field's first value.
func (f form) Get(name string) string { return url.Values(f).Get(name) }

// With returns the address of a page for this form, with some names set to values. An empty value removes its name.
func (f form) With(page string, namesAndValues ...string) string {
	values := url.Values{}
	maps.Copy(values, f)
	for pair := range slices.Chunk(namesAndValues, 2) {
		if values.Set(pair[0], pair[1]); pair[1] == "" {
			values.Del(pair[0])
		}
	}
	return strings.TrimSuffix(page+"?"+values.Encode(), "?")
}

// Any reports whether one of the fields is filled in.
func (f form) Any(names ...string) bool { return slices.ContainsFunc(names, url.Values(f).Has) }

type field struct {
	Name, Label, Hint string
	Values            []string
}

// Field is what the template "field" needs: a box for each value that the address has, or an empty one.
func (f form) Field(name, label, hint string) field {
	if len(f[name]) == 0 {
		return field{name, label, hint, []string{""}}
	}
	return field{name, label, hint, f[name]}
}

// one writes a name so that a filter does not take it for a list.
func one(name string) string {
	if strings.ContainsAny(name, `,"`) {
		return `"` + name + `"`
	}
	return name
}

func (f form) filter(events bool) (evidence.Filter, error) {
	filter, err := export.ParseFilter(url.Values(f), events, time.Now())
	if err != nil {
		return filter, badInput{errors.New(strings.TrimPrefix(err.Error(), "--"))}
	}
	return filter, nil
}
