package budget

// Forget drops an account that was made for a short while, and returns what it had in use.
// A session that still holds it stays under its limits.
func (l *Ledger) Forget(name string) Usage {
	l.mu.Lock()
	account := l.accounts[name]
	delete(l.accounts, name)
	l.mu.Unlock()
	if account == nil {
		return Usage{}
	}
	return account.Usage()
}
