package audit

import "testing"

func TestWarningComesWellBeforeTheDiskIsFull(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for _, c := range []struct{ total, warnsBelow uint64 }{
		{100 * mib, 50 * mib}, {5 * gib, gib}, {100 * gib, 10 * gib}, {8000 * gib, 50 * gib},
	} {
		if lowOnSpace(c.warnsBelow, c.total) || !lowOnSpace(c.warnsBelow-1, c.total) {
			t.Errorf("a disk of %d bytes should warn below %d free", c.total, c.warnsBelow)
		}
	}
	if free, total, err := diskSpace(t.TempDir()); err != nil || total == 0 || free > total {
		t.Errorf("got %d of %d, %v", free, total, err)
	}
}
