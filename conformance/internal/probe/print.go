package probe

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/selectgate/selectgate/internal/evidence/export"
)

// Print writes the report for a terminal: a line for each probe, or for each of its paths where they differ.
func (r *Report) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RESULT\tPROBE\tPATHS\tDETAIL")
	counts := map[Status]int{}
	for rest := r.Results; len(rest) > 0; {
		first := rest[0]
		alike := slices.IndexFunc(rest, func(r Result) bool {
			return r.Database != first.Database || r.Group != first.Group || r.Name != first.Name || r.Status != first.Status || r.Rule != first.Rule
		})
		if alike < 0 {
			alike = len(rest)
		}
		var paths []string
		for _, result := range rest[:alike] {
			paths = append(paths, string(result.Path))
		}
		label := string(first.Status)
		if first.Status == Failed || first.Status == NotVerified {
			label = strings.ToUpper(label)
		}
		fmt.Fprintf(table, "%s\t%s/%s/%s\t%s\t%s\n", label, export.Printable(first.Database), first.Group, first.Name, strings.Join(paths, ","), export.Printable(first.Detail))
		counts[first.Status] += alike
		rest = rest[alike:]
	}
	fmt.Fprintf(table, "\n%d passed, %d failed, %d not verified.\n", counts[Passed], counts[Failed], counts[NotVerified])
	return table.Flush()
}
