package config

import (
	"testing"
	"time"
)

func TestFlagsAndKeysTakeTheSameDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1d": day, "2w": 14 * day, "1d 12h": 36 * time.Hour, "1.5 Days": 36 * time.Hour, "15m0s": 15 * time.Minute, "5 MIN": 5 * time.Minute,
		"": 0, "30": 0, "-1h": 0, "6M": 0, "1y": 0, "1,5h": 0, "999999d": 0,
	} {
		var flag Duration
		if err := flag.Set(text); time.Duration(flag) != want || (err == nil) != (want > 0) {
			t.Errorf("%q as a flag: got %v, %v", text, &flag, err)
		}
		cfg, err := Parse([]byte(oneDatabase+"audit: {retention: '"+text+"'}"), "selectgate.yaml")
		if (err == nil) != (want > 0) || err == nil && cfg.Audit.Retention != want {
			t.Errorf("%q as a key: got %+v, %v", text, cfg, err)
		}
	}
}
