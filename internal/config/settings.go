package config

import (
	"regexp"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

var settingName = regexp.MustCompile(`^[a-z_][a-z0-9_]*(\.[a-z_][a-z0-9_]*)*$`)

func (r *reader) settings(n node, policy *classify.Policy) {
	r.section(n, keys{"allow": func(n node) {
		for _, item := range r.items(n) {
			name := strings.ToLower(r.text(item))
			if !settingName.MatchString(name) {
				r.failf(item, "%q is not a setting's name; write one such as app.locale, with no value, quotes or wildcards", name)
			}
			policy.AllowSettings = append(policy.AllowSettings, name)
		}
	}})
}
