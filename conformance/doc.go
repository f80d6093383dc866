// Package conformance holds the corpus of statements to refuse and to allow, and the tests that put
// it, and the gateway's other promises, to real servers.
package conformance
