package proto

// MarkName and MarkValue make a parameter status that a gateway sends at login and no database does.
// It guards against a mistaken DSN, and proves nothing against a server that lies.
const (
	MarkName  = "selectgate"
	MarkValue = "on"
)
