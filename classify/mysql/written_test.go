package mysql

import (
	"fmt"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

func TestRefusedWritesNameTheirTables(t *testing.T) {
	for text, want := range map[string]string{
		"INSERT IGNORE INTO a (x, y) VALUES (1, 2), (3, 4) ON DUPLICATE KEY UPDATE x = 1, y = 2": "shop.a",
		"REPLACE crm.a SELECT x, y FROM b JOIN c USING (x)":                                      "crm.a shop.b shop.c",
		"UPDATE LOW_PRIORITY a AS x, b SET x = 1, y = 2":                                         "shop.a shop.b",
		"UPDATE `a` SET x = 'unclosed":                                                           "shop.a",
		"DELETE FROM a RETURNING x, y":                                                           "shop.a",
		"WITH w AS (SELECT 1) DELETE FROM a WHERE x IN (TABLE w)":                                "shop.a",
		"TRUNCATE a":                                "shop.a",
		"DROP TABLE IF EXISTS a, b CASCADE":         "shop.a shop.b",
		"ALTER TABLE a ADD x int, DROP y":           "shop.a",
		"CREATE OR REPLACE TABLE a (x int, y int)":  "shop.a",
		"CREATE UNIQUE INDEX i ON a (x, y)":         "shop.a",
		"RENAME TABLE a TO b, c TO d":               "shop.a shop.b shop.c shop.d",
		"LOCK TABLES a READ, b WRITE":               "shop.a shop.b",
		"LOAD DATA INFILE 'f' INTO TABLE a":         "shop.a",
		"GRANT INSERT, UPDATE ON shop.a TO u":       "shop.a",
		"REVOKE ALL ON *.* FROM u":                  "",
		"SELECT x, y FROM a FOR UPDATE SKIP LOCKED": "shop.a",
		"SELECT * INTO OUTFILE 'f' FROM a":          "shop.a",
		"EXPLAIN DELETE FROM a":                     "shop.a",
	} {
		verdict := Classify(text, shop, nil, nil)
		if got := fmt.Sprint(verdict.Tables); verdict.Refusal == nil || verdict.Refusal.Rule != classify.RuleWrite || got != "["+want+"]" {
			t.Errorf("%s: tables %s, want [%s]; refusal %v", text, got, want, verdict.Refusal)
		}
	}
}
