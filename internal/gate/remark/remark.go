// Package remark holds the words by which the gate tells the MCP server more about each call than its
// protocol has room for. Any client may use them: it learns only about its own budget and its own masks.
package remark

const (
	// Application is the name under which a client logs in to get remarks.
	Application = "selectgate-mcp"

	// Masked is followed by schema.table.column.
	Masked = "selectgate: masked: "
	// Budget is followed by a sentence.
	Budget = "selectgate: little budget: "

	// Query is how that client asks for them on MySQL, whose warnings belong to the server. The gate
	// answers from memory, so it is no call. To an older gateway it is a read that gives no rows.
	Query = "SELECT 'selectgate: remarks' FROM DUAL WHERE false"
)
