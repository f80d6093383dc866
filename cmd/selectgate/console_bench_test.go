package main

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// BenchmarkConsole loads the screens of the real command, on a million calls of the last day.
//
//	go test ./cmd/selectgate -run '^$' -bench Console -benchtime 1x
func BenchmarkConsole(b *testing.B) {
	dir := b.TempDir()
	writeLargeAuditLog(b, dir, 1_000_000)
	cmd, start := exec.CommandContext(b.Context(), buildProgram(b), "console", "--state-dir", dir), time.Now()
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		b.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n') // without it, the first load fails
	home, _ := url.Parse(strings.TrimSpace(line))
	jar, _ := cookiejar.New(nil)
	load := func(page string) (text string, took time.Duration) {
		address, _ := home.Parse(page)
		began := time.Now()
		response, err := (&http.Client{Jar: jar}).Get(address.String())
		if err != nil {
			b.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body) // a part lacks the text that is looked for
		home = response.Request.URL
		return string(body), time.Since(began)
	}
	_, first := load("")
	b.ReportMetric(first.Seconds(), "first-overview-s")
	for text := ""; !strings.Contains(text, "Calls per"); text, _ = load("./") {
		time.Sleep(100 * time.Millisecond)
	}
	b.ReportMetric(time.Since(start).Seconds(), "charts-ready-s")
	for name, screen := range map[string][2]string{
		"overview": {"./", "Calls per"}, "calls": {"calls", "Older"}, "slowest": {"calls?sort=slowest", "The slowest"}, "refusals": {"refusals", "most frequent"},
	} {
		text, took := load(screen[0])
		if b.ReportMetric(took.Seconds(), name+"-s"); !strings.Contains(text, screen[1]) {
			b.Errorf("%s has no %q", name, screen[1])
		}
	}
	if err := errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(costOf(cmd.ProcessState, start).peakMB, "peak-MB")
}
