package main

import (
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/classify/postgres"
)

// A growth is an allowed text of any length: head, item as often as fits, and tail.
type growth struct{ name, head, item, tail string }

func (g growth) filling(bytes int) string {
	return g.head + strings.Repeat(g.item, (bytes-len(g.head+g.tail))/len(g.item)) + g.tail
}

// At 1 MB each stays within both dialects' bounds on tokens, joins and statements.
var growths = []growth{
	{"IN list", "SELECT total FROM orders WHERE id IN (", "1234567, ", "1)"},
	{"Columns", "SELECT ", "lower(o.customer_name) AS customer_name, ", "1 FROM orders o"},
	{"Conditions", "SELECT total FROM orders WHERE ", "status = 'not yet shipped' OR ", "false"},
	{"Subqueries with joins", "SELECT ", "(SELECT max(o.total) FROM orders o JOIN customers c ON c.id = o.customer_id WHERE " +
		strings.Repeat("c.country = 'New Zealand' OR ", 6) + "false), ", "1"},
	{"Statements", "", "SELECT " + strings.Repeat("customer_name, ", 70) + "total FROM orders;", ""},
	{"One string", "SELECT '", "some words ", "'"},
}

// classification times the classifiers alone, with no cache and no database.
func (b *bench) classification() error {
	header := "| Classifying, ns a byte | 10 KB | 100 KB | 1 MB | 1 MB / 10 KB |\n|---|---|---|---|---|\n"
	for _, dialect := range []struct {
		name  string
		judge func(string) *classify.Verdict
	}{
		{"PostgreSQL", func(sql string) *classify.Verdict { return postgres.Classify(sql, postgres.Session{}, nil, nil) }},
		{"MySQL", func(sql string) *classify.Verdict {
			return mysql.Classify(sql, mysql.Session{Database: "shop", MultiStatements: true}, nil, nil)
		}},
	} {
		for _, g := range growths {
			name := dialect.name + ": " + g.name
			if !b.only.MatchString("Classifying " + name) {
				continue
			}
			times, err := b.timesPerByte(g, dialect.judge)
			if err != nil {
				return fmt.Errorf("classifying %s: %w", name, err)
			}
			fmt.Printf("%s| %s | %.1f | %.1f | %.1f | %.2f |\n", header, name, times[0], times[1], times[2], times[2]/times[0])
			header = ""
		}
	}
	if header == "" {
		fmt.Println()
	}
	return nil
}

// timesPerByte returns the median, in nanoseconds, for each size. The sizes take turns, and each
// turn judges 1 MB in all, so that it pays for its share of garbage collection.
func (b *bench) timesPerByte(g growth, judge func(string) *classify.Verdict) (medians [3]float64, err error) {
	sizes := [3]int{10_000, 100_000, 1_000_000}
	var times [3][]float64
	for range b.rounds {
		for i, size := range sizes {
			sql, calls := g.filling(size), sizes[2]/size
			runtime.GC()
			start := time.Now()
			for range calls {
				if refusal := judge(sql).Refusal; refusal != nil {
					return medians, refusal
				}
			}
			times[i] = append(times[i], float64(time.Since(start))/float64(calls*len(sql)))
			medians[i] = median(times[i])
		}
	}
	return medians, b.ctx.Err()
}
