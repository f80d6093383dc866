package admin

// An Answer is the gateway's reply.
type Answer struct {
	Error string `json:"error,omitempty"`
}
