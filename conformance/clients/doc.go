// Package clients puts real drivers and command-line clients through the gateway. It has only tests.
//
// Each client has a small program, which runs against the database and then against the gateway,
// with TLS and without. The environment tells it where to connect:
//
//	DB_DIALECT                                      postgres or mysql
//	DB_HOST, DB_PORT, DB_USER, DB_PASSWORD, DB_NAME the login
//	DB_CA                                           the certificate to insist on; empty for no TLS
//	DB_GATEWAY                                      not empty when that is the gateway
//
// A program prints lines of three fields with tabs between: a kind, the name of a check, and a value.
//
//	same     what the client saw, which must be equal on both paths
//	broken   an error that the check did not expect
//	refused  the error that the client shows for a refusal; the name starts with the rule and a colon
//	usable   the number of customers, read on the same connection after that refusal
//	wait     asks the test to do what the name says, and reads a line when it is done
//
// The programs called "named" run only against the gateway, with a login that has no free SQL. They report
// what a named query gave as same, and the error for each of their arguments as refused.
//
// The tests judge; the programs only report.
package clients
