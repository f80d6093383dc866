// Package conformance checks a running gateway with probes that are harmless in production, and scores
// the result. Its functions do what the commands conform and scorecard do, and run as the gateway's user.
//
// The folder also holds the corpus of statements to refuse and to allow, and the tests that put it,
// and the gateway's other promises, to real servers. That corpus is destructive, and no probe uses it.
package conformance
