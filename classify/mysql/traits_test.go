package mysql

import (
	"math"
	"reflect"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

func TestTraitsComeFromTokensAndNotFromQuotesOrComments(t *testing.T) {
	type (
		traits     = classify.Traits
		conditions = classify.Conditions
	)
	const sets, keeps = classify.SetsFoundRows, classify.KeepsFoundRows
	for text, want := range map[string]traits{
		"SELECT 'from', 'found_rows()', '@a := 1' /* table */": {FoundRows: sets},
		"SELECT 1 FROM DUAL WHERE 1":                           {FoundRows: sets},
		"(TABLE t)":                                            {FoundRows: sets, Scans: true},
		"SELECT FOUND_ROWS(), @a := f(1) FROM t":               {FoundRows: sets, Scans: true, ReadsFoundRows: true, CallsAllowed: true},
		"SELECT @@error_count":                                 {FoundRows: sets, ReadsWarningCount: true},
		"SELECT CONNECTION_ID(), @@session.max_execution_time": {FoundRows: sets, ReadsID: true, ReadsTimeout: true},
		"SHOW VARIABLES":                                       {Show: true, FoundRows: sets, ReadsTimeout: true},
		"EXPLAIN SELECT 1 FROM t":                              {},
		"SET @a = 'select'":                                    {FoundRows: keeps},
		"SET @a = (SELECT 1 FROM t)":                           {Scans: true},
		"SHOW FULL TABLES":                                     {Show: true, FoundRows: sets},
		"SHOW TRIGGERS WHERE (SELECT 1 FROM t)":                {Show: true, Scans: true},
		"SHOW /* c */ WARNINGS":                                {Show: true, FoundRows: keeps, Conditions: &conditions{Limit: math.MaxInt}},
		"SHOW ERRORS LIMIT 2, 3":                               {Show: true, FoundRows: keeps, Conditions: &conditions{ErrorsOnly: true, Offset: 2, Limit: 3}},
		"SHOW WARNINGS LIMIT 2 OFFSET 18446744073709551615":    {Show: true, FoundRows: keeps, Conditions: &conditions{Offset: math.MaxInt, Limit: 2}},
		"SHOW WARNINGS LIMIT ?":                                {Show: true, FoundRows: keeps},
		"SHOW COUNT(*) WARNINGS":                               {Show: true, FoundRows: sets, ReadsWarningCount: true, Conditions: &conditions{Count: true, Limit: math.MaxInt}},
	} {
		verdict := Classify(text, shop, &classify.Policy{AllowFunctions: []string{"f"}}, nil)
		if verdict.Refusal != nil {
			t.Errorf("%s: %v", text, verdict.Refusal)
		} else if got := verdict.Statements[0].Traits; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", text, got, want)
		}
	}
}
