// Package browser drives Debian's Chromium inside a test. It resolves no name, so it reaches only files and loopback.
package browser

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

// A Tab is open until its test ends. Any step that fails in it ends that test.
type Tab struct {
	Context context.Context
	tb      testing.TB
}

// Open starts a browser.
func Open(tb testing.TB) *Tab {
	tb.Helper()
	dbtest.SkipIfShort(tb)
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		dbtest.Missing(tb, err)
	}
	ctx, giveUp := context.WithTimeout(context.Background(), 8*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WSURLReadTimeout(2*time.Minute))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	tb.Cleanup(func() { closeTab(); stop(); giveUp() })
	return &Tab{ctx, tb}
}

// Do takes steps in order.
func (t *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	t.tb.Helper()
	t.check(chromedp.Do(t.Context, steps...))
}

// Ask runs a script whose value, or whose promise's, is a string.
func (t *Tab) Ask(script string) string {
	t.tb.Helper()
	answer, err := chromedp.Run(t.Context, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	t.check(err)
	return answer
}

// Keep writes a file that `go test -artifacts` keeps, and returns its path.
func (t *Tab) Keep(name string, content []byte) string {
	t.tb.Helper()
	path := filepath.Join(t.tb.ArtifactDir(), name)
	t.check(os.WriteFile(path, content, 0o600))
	return path
}

// Photograph keeps a picture of the whole page, if the run keeps artifacts.
func (t *Tab) Photograph(name string) {
	t.tb.Helper()
	if keeps := flag.Lookup("test.artifacts"); keeps.Value.String() == "true" {
		picture, err := chromedp.Run(t.Context, chromedp.FullScreenshot(100))
		t.check(err)
		t.Keep(name+".png", picture)
	}
}

// Misfits opens all that is folded, and lists what cannot be read on a screen of that width.
func (t *Tab) Misfits(width int) string {
	t.tb.Helper()
	return t.Ask(fmt.Sprintf(`document.querySelectorAll("details").forEach((part) => { part.open = true; });
		Array.from(document.querySelectorAll("body *"), (e) => {
			const box = e.getBoundingClientRect(), line = parseFloat(getComputedStyle(e).fontSize);
			const fault = box.width > 0 && (box.left < 0 || box.right > %d) ? "is off the screen"
				: e.matches("svg text") && box.width > 0 && box.height < 9 ? "is too small to read"
				: e.matches("td:not(:has(.button))") && box.height > 2.5 * line && box.width < 200 ? "is squeezed" : "";
			return fault && e.tagName + " " + e.textContent.slice(0, 30) + " " + fault + "\n";
		}).join("")`, width))
}

func (t *Tab) check(err error) {
	t.tb.Helper()
	if err != nil {
		t.tb.Fatal(err)
	}
}
