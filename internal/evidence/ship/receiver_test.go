package ship

import (
	"testing"
	"time"
)

func TestRetryAfterIsSecondsOrADateAndBounded(t *testing.T) {
	now := time.Date(2026, 3, 4, 9, 0, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"": 0, "7": 7 * time.Second, "-1": 0, "soon": 0, "99999999999999999999": time.Hour,
		"Wed, 04 Mar 2026 09:02:00 GMT": 2 * time.Minute, "Wed, 04 Mar 2026 08:00:00 GMT": 0, "Thu, 04 Mar 2027 09:00:00 GMT": time.Hour,
	} {
		if got := retryAfter(header, now); got != want {
			t.Errorf("%q: got %v, want %v", header, got, want)
		}
	}
}
