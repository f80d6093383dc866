package login

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/selectgate/selectgate/internal/config"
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

// A filledAgent is a configured agent, and the same with a token's values in its policy.
type filledAgent struct{ configured, filled *config.Agent }

// Apply returns the agent as this login's sessions see it. Verdicts are cached by a policy's address,
// so a token with values gets a policy that no other login has.
func (l *Login) Apply(agent *config.Agent) *config.Agent {
	if len(l.Values) == 0 {
		return agent
	}
	if last := l.applied.Load(); last != nil && last.configured == agent {
		return last.filled
	}
	filled, policy := *agent, *agent.Policy
	filled.Policy, policy.Token = &policy, l.Values
	l.applied.Store(&filledAgent{agent, &filled})
	return &filled
}
