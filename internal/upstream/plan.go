package upstream

import "github.com/selectgate/selectgate/classify"

// Recorded is a client's text that is on disk as an allowed call. Only Run.Recorded makes one, and
// only a Recorded makes a Plan. A link takes nothing else, so sending unrecorded SQL does not compile.
type Recorded struct {
	message string
	session uint32
}

// Recorded joins sql to the run's receipt. It fails unless that is the receipt for this very text.
func (r *Run) Recorded(sql string) (Recorded, error) {
	if !r.Receipt.Covers(sql) {
		return Recorded{}, classify.Refuse(classify.RuleAudit, "the statement has no audit record, so it was not sent")
	}
	return Recorded{sql, r.SessionID}, nil
}

// Part returns one statement of the text, to be judged by itself.
func (r Recorded) Part(s *classify.Statement) Recorded {
	return Recorded{r.message[s.Start:s.End], r.session}
}

// Plan joins the text to the classifier's verdict on one of its statements.
func (r Recorded) Plan(s *classify.Statement) Plan {
	return Plan{s.WithSessionID(r.session), r.message}
}

// A Plan is one allowed and recorded statement, ready for a link.
type Plan struct {
	*classify.Statement
	message string
}

// Text returns what the server is to run: the client's own bytes, unless the classifier has edited them.
func (p Plan) Text() string { return p.Statement.Text(p.message) }

// WholeText is Text for the only statement of its message. Unless that is edited, the comments and
// semicolons around it go with it.
func (p Plan) WholeText() string {
	if len(p.Edits) > 0 {
		return p.Text()
	}
	return p.message
}

// CostQuery returns the query whose estimate stands for the statement's cost, or "" if it runs none.
func (p Plan) CostQuery() string { return p.Statement.CostQuery(p.message) }

// Position translates the position of a server's error in sent to one in the client's text.
func (p Plan) Position(sent string, position int, unicode bool) int {
	if sent == p.message {
		return position
	}
	return p.Statement.Position(p.message, sent, position, unicode)
}
