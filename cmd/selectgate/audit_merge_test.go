package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/audit"
)

// twoLogs writes calls in turn to DIR/a and DIR/b, and returns their SQL and which log has each.
func twoLogs(t *testing.T, dir string) (statements, owners []string) {
	logs := map[string]*audit.Log{}
	for _, name := range []string{"a", "b"} {
		log, err := audit.Open(filepath.Join(dir, name), audit.Options{Sync: func(*os.File) error { return nil }})
		if err != nil {
			t.Fatal(err)
		}
		defer log.Close()
		logs[name] = log
	}
	for i, name := range strings.Split("babbaaab", "") {
		// It holds all that merging looks for, and is longer than its buffer.
		sql := fmt.Sprintf("SELECT %d, '\"\r\n1999,\"time\":1,\"original_event_uid\":}\n%s'", i, strings.Repeat("é", 1000*i))
		if _, err := logs[name].Intend(audit.Intent{SQL: sql}); err != nil {
			t.Fatal(err)
		}
		key, err := os.ReadFile(filepath.Join(dir, name, "audit", "public-key"))
		if err != nil {
			t.Fatal(err)
		}
		statements, owners = append(statements, sql), append(owners, strings.Split(string(key), "+")[0])
		time.Sleep(2 * time.Millisecond) // OCSF's times are in milliseconds
	}
	return statements, owners
}

const bothLogs = " --state-dir DIR/a --state-dir DIR/b"

func TestAuditExportMergesLogsByTime(t *testing.T) {
	dir, run := auditFixture(t)
	statements, owners := twoLogs(t, dir)
	for _, format := range []string{"jsonl", "ocsf", "csv"} {
		out, want := run(0, "export --format "+format+bothLogs, "8 calls from 2 logs"), slices.Clone(statements)
		var sql, logs []string
		if format == "csv" {
			rows, err := csv.NewReader(strings.NewReader(out)).ReadAll()
			if err != nil {
				t.Fatal(err)
			}
			for i, row := range rows[1:] {
				sql, logs = append(sql, row[slices.Index(rows[0], "sql")]), append(logs, row[slices.Index(rows[0], "log")])
				want[i] = strings.ReplaceAll(want[i], "\r\n", "\n") // as this reader does
			}
			out = ""
		}
		for line := range strings.Lines(out) {
			var row struct {
				SQL, Log string
				Metadata struct {
					Log string `json:"log_provider"`
				}
				Query struct {
					SQL string `json:"query_string"`
				} `json:"query_info"`
			}
			if err := json.Unmarshal([]byte(line), &row); err != nil {
				t.Fatal(err)
			}
			sql, logs = append(sql, row.SQL+row.Query.SQL), append(logs, row.Log+row.Metadata.Log)
		}
		if !slices.Equal(sql, want) || !slices.Equal(logs, owners) {
			t.Errorf("%s: got %.12q of %q, want %.12q of %q", format, sql, logs, want, owners)
		}
	}
	for flags, rows := range map[string]int{"--agent wren": 3, "--format csv --agent nobody": 1, "--events --agent wren --format ocsf": 1} {
		if out := run(0, "export --state-dir DIR "+flags+bothLogs); strings.Count(out, "\n") != rows {
			t.Errorf("%s: want %d lines, got:\n%s", flags, rows, out)
		}
	}
}

func TestAuditOfSeveralLogsRefusesWhatWouldMislead(t *testing.T) {
	dir, run := auditFixture(t)
	twoLogs(t, dir)
	run(2, "export --state-dir DIR/a/."+bothLogs, "same log")
	run(2, "export --format html"+bothLogs, "one log")
	run(2, "export --bundle DIR/x"+bothLogs, "one log")
	run(2, "key"+bothLogs, "once")
	run(2, "verify --key DIR/a/audit/public-key"+bothLogs, "once for each log")
	run(1, "export --state-dir DIR/nowhere"+bothLogs, "no audit log")
	run(1, "export --output DIR/b/audit/checkpoint"+bothLogs, "part of the audit log")
	run(1, "export --output DIR/b/audit.key"+bothLogs, "part of the audit log")
	run(1, "export --output /dev/full"+bothLogs, "/dev/full")

	const keys, checkpoints = " --key DIR/a/audit/public-key --key DIR/b/audit/public-key", " --checkpoint DIR/a/audit/checkpoint --checkpoint DIR/b/audit/checkpoint"
	run(0, "verify"+bothLogs+keys+checkpoints, "2 of 2", "extends the checkpoint")
	run(1, "verify --state-dir DIR/b --state-dir DIR/a"+keys, "0 of 2", "another key")
	run(1, "verify --state-dir DIR/nowhere"+bothLogs, "NOT READ", "2 of 3")

	path := filepath.Join(dir, "b", "audit", "0000000000000000.jsonl")
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	auditWrite(t, path, strings.Replace(string(content), "SELECT 2", "SELECT 9", 1))
	run(1, "verify"+bothLogs, "DAMAGED", "1 of 2")
	run(1, "verify --json"+bothLogs, "{\n  \"verified\": false", `"verified": true`, `"kind": "edited"`)
	run(1, "export"+bothLogs, "SELECT 7", filepath.Join(dir, "b")+" is damaged")
}

func TestAuditVerifyCountsALogOnce(t *testing.T) {
	dir, run := auditFixture(t)
	twoLogs(t, dir)
	original := filepath.Join(dir, "a")
	if err := errors.Join(os.Symlink(original, filepath.Join(dir, "link")), os.CopyFS(filepath.Join(dir, "copy"), os.DirFS(original))); err != nil {
		t.Fatal(err)
	}
	for _, again := range []string{"a", "link", "copy"} {
		run(1, "verify"+bothLogs+" --state-dir DIR/"+again, "NOT COUNTED: it is the same log as in "+original+";", "2 of 3")
	}
	run(1, "verify --json --state-dir DIR/a --state-dir DIR/copy", "{\n  \"verified\": false", `"error": "it is the same log`)
	run(1, "verify --state-dir DIR/a --state-dir DIR/copy --key DIR/a/audit/public-key --key DIR/b/audit/public-key", "DAMAGED", "1 of 2")
}
