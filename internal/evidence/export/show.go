package export

import (
	"fmt"
	"io"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// WriteCallInFull writes all that the log holds of a call, for a terminal. inForce is nil if the log
// has only the policy's hash.
func WriteCallInFull(out io.Writer, call *evidence.Call, inForce policy.Policy) error {
	var text strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-12s %s\n", name, Printable(value))
		}
	}
	field(kindOf(call), call.Call)
	field("time", string(logfile.AppendTime(nil, call.Time)))
	field("record", fmt.Sprint(call.Seq))
	field("agent", call.Agent)
	field("principal", call.Principal)
	if call.Probe {
		field("probe", "true")
	}
	field("session", call.Session)
	field("client", call.Client)
	field("application", call.Application)
	field("database", call.Database)
	field("dialect", call.Dialect)
	field("verdict", call.Verdict)
	field("rule", call.Rule)
	field("outcome", call.Outcome)
	field("error", call.Error)
	if call.Verdict == evidence.Allowed && call.Outcome != evidence.Unknown {
		field("returned", fmt.Sprintf("%s, %s, in %v", Plural(call.Rows, "row"), Plural(call.Bytes, "byte"), call.Duration))
	}
	field("tables", strings.Join(call.Tables, ", "))
	field("columns", strings.Join(call.Columns, ", "))
	field("masked", strings.Join(call.Masked, ", "))
	field("filtered", strings.Join(call.Filtered, ", "))
	field("behind", strings.Join(call.Behind, ", "))
	field("query", call.Query)
	field("fingerprint", call.Fingerprint)
	field("redacted", call.Redacted)
	if len(call.Params) > 0 {
		field("params", string(appendParams(nil, call.Params)))
	}
	// The statement's lines are marked, so that none can pass for a field or for the policy.
	fmt.Fprintf(&text, "\nsql\n%s\n", indent(statement(call, len(call.SQL)), "  | "))
	switch {
	case inForce != nil:
		fmt.Fprintf(&text, "policy %s\n%s", Printable(call.Policy), indent(PolicyText(inForce), "  "))
	case call.Policy != "":
		fmt.Fprintf(&text, "policy %s\n  The log has only this hash: the release that wrote the call kept no policies.\n", Printable(call.Policy))
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// WriteCallWithPolicy is WriteCallInFull as a line of JSON.
func WriteCallWithPolicy(out io.Writer, call *evidence.Call, inForce policy.Policy) error {
	document := "null"
	if inForce != nil {
		document = inForce.Document()
	}
	_, err := fmt.Fprintf(out, `%s,"policy_in_force":%s}`+"\n", strings.TrimSuffix(string(AppendCall(nil, call)), "}\n"), document)
	return err
}

// PolicyText returns a policy as YAML, for a terminal.
func PolicyText(p policy.Policy) string {
	text, err := yaml.JSONToYAML([]byte(p.Document()))
	if err != nil {
		return Printable(p.Document()) + "\n" // which is YAML too
	}
	return indent(string(text), "")
}

// indent makes each line printable, and puts a margin before it.
func indent(text, margin string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(margin + Printable(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")) + "\n")
	}
	return out.String()
}
