package gate

// RotateKey gives the audit log a new signing key.
func (g *Gate) RotateKey(operator string) error { return g.audit.RotateKey(operator) }
