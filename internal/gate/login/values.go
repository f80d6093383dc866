package login

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Values are what token('KEY') stands for in the policy of one token's sessions.
type Values map[string]string

const (
	maxValues     = 16
	maxValueBytes = 256
)

var keyForm = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,63}$`)

// ParseValues reads pairs of KEY=VALUE. A value is taken exactly as it is written.
func ParseValues(pairs []string) (values Values, err error) {
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not KEY=VALUE", pair)
		}
		if _, repeated := values[key]; repeated {
			return nil, fmt.Errorf("the key %q is given twice, and a token has one value for each", key)
		}
		if values == nil {
			values = Values{}
		}
		values[key] = value
	}
	return values, values.check()
}

func (v Values) check() error {
	if len(v) > maxValues {
		return fmt.Errorf("a token can carry %d values at most", maxValues)
	}
	for _, key := range slices.Sorted(maps.Keys(v)) {
		switch value := v[key]; {
		case !keyForm.MatchString(key):
			return fmt.Errorf("the key %q is not a name of up to 64 ASCII letters, digits, dots, dashes and underscores", key)
		case strings.TrimSpace(value) == "": // as from an unset shell variable
			return fmt.Errorf("the value of %s is empty", key)
		case !oneLine(value, maxValueBytes):
			return fmt.Errorf("the value of %s must be one line of text, of %d bytes at most", key, maxValueBytes)
		}
	}
	return nil
}

func oneLine(text string, maxBytes int) bool {
	return len(text) <= maxBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// String lists the values in the order of their keys.
func (v Values) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(v)) {
		pairs = append(pairs, key+"="+v[key])
	}
	return strings.Join(pairs, ", ")
}
