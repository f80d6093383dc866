package budget

import (
	"maps"
	"strings"
)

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

// ForgetTokens drops the accounts of the tokens that have ended.
func (l *Ledger) ForgetTokens(ended func(user string) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.accounts, func(name string, _ *Account) bool {
		user, isToken := strings.CutPrefix(name, tokenPrefix)
		return isToken && ended(user)
	})
}
