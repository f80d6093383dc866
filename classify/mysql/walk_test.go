package mysql

import (
	"testing"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// The copier refuses these first. The tree's allow-list must refuse them too.
func TestTreeIsJudgedWithoutTheLexersHelp(t *testing.T) {
	for text, want := range map[string]classify.Rule{
		"SELECT lower(a) FROM `0`":                    "",
		"SELECT 1 INTO OUTFILE 'f'":                   classify.RuleStatement,
		"SELECT (SELECT 1 FROM `0` FOR UPDATE)":       classify.RuleStatement,
		"SELECT /*+ SET_VAR(a = 1) */ 1":              classify.RuleStatement,
		"SELECT * FROM `0` TABLESAMPLE REGIONS()":     classify.RuleStatement,
		"DELETE FROM `0`":                             classify.RuleStatement,
		"SELECT NEXT VALUE FOR s":                     classify.RuleFunction,
		"SELECT sum(1) OVER (ORDER BY get_lock(1,1))": classify.RuleFunction,
		"SELECT shop.lower(1)":                        classify.RuleFunction,
	} {
		tree, err := parse(text)
		if err != nil {
			t.Fatal(err)
		}
		w := walker{judge: newJudge("t", shop, nil, nil), names: tokens{{Kind: lex.Word, End: 1}}, block: &block{}, selects: map[*ast.SelectStmt]bool{}}
		var got classify.Rule
		if refusal := w.walkTree(tree); refusal != nil {
			got = refusal.Rule
		}
		if got != want {
			t.Errorf("%s: rule %q, want %q", text, got, want)
		}
	}
}

func TestSubqueryThatTheParserDropsIsRefused(t *testing.T) {
	c := &copier{judge: newJudge("", shop, nil, nil)}
	c.write("SELECT", "GROUP_CONCAT(1 ORDER BY (", "SELECT", "1)) OVER ()")
	if refusal := c.judgeCopy(); refusal == nil || refusal.Rule != classify.RuleStatement {
		t.Errorf("got %v", refusal)
	}
}
