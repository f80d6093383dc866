package audit_test

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func TestReadGivesBackWhatWasWritten(t *testing.T) {
	dir := t.TempDir()
	actor := audit.Actor{Session: "s", Agent: "wren", Principal: "ann", Client: "c", Application: "psql", Database: "shop", Dialect: "postgres"}
	intent := audit.Intent{
		Call: "c1", Actor: actor, Prepare: true, SQL: "SELECT '\xff', $1, $2", Omitted: 3, Params: []audit.Param{{Text: "7"}, {Null: true}},
		Fingerprint: "f", Tables: []string{"public.orders"}, Policy: "p",
		Columns: []string{"public.orders.id", "public.orders.note"}, Masked: []string{"public.orders.note"}, Filtered: []string{"public.orders"}, Behind: []string{"hr.pay"}, Query: "pay_of",
	}
	outcome := audit.Outcome{Result: audit.Overflow, Rule: "rows", Error: "too many", Rows: 2, Bytes: 30, Duration: time.Second}
	event := audit.Event{Type: "halt", Actor: actor, Operator: "root", Policy: "p", Error: "e", Details: map[string]string{"reason": "drill"}}
	log := open(t, dir, audit.Options{})
	log.Finish(must(log.Intend(intent)), outcome)
	check(t, errors.Join(log.Event(event), log.Close()))

	var got []audit.Entry
	var last int64
	signed, err := audit.Read(t.Context(), dir, audit.Trust{}, func(entry audit.Entry) error {
		if entry.Number <= last || time.Since(entry.Time) > time.Hour {
			t.Errorf("after record %d came %+v", last, entry)
		}
		last, entry.Number, entry.Time = entry.Number, 0, time.Time{}
		got = append(got, entry)
		return nil
	})
	want := []audit.Entry{{Call: "c1", Intent: &intent}, {Call: "c1", Outcome: &outcome}, {Event: &event}}
	if err != nil || signed <= last || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, signed below %d, %v", got, signed, err)
	}
	if _, err := audit.Read(t.Context(), dir, audit.Trust{}, func(audit.Entry) error { return os.ErrClosed }); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the visitor's error became %v", err)
	}
}

func TestVerifyFindsDamageAndAnotherLog(t *testing.T) {
	dir, path, content := closedLog(t)
	other, _, _ := closedLog(t)
	snapshot := must(logfile.Snap(dir))
	trust := audit.Trust{Key: snapshot.PublicKey, Checkpoint: snapshot.Checkpoint}
	must(audit.Verify(t.Context(), dir, trust))
	check(t, os.WriteFile(path, bytes.Replace(content, []byte(`"sql":"a"`), []byte(`"sql":"b"`), 1), 0o600))
	for _, dir := range []string{dir, other} {
		if _, err := audit.Verify(t.Context(), dir, trust); !errors.Is(err, audit.ErrDamaged) {
			t.Errorf("got %v", err)
		}
	}
}
