package fleet

import (
	"cmp"
	"crypto/rand"
	"time"
)

const (
	factsKey   = "facts"
	versionKey = "facts-version" // random, and new after every change
)

// Facts are what every gateway must know, by name: that a halt was ordered or lifted, that a token
// was made or revoked. A fact is never changed, only overruled by another, so it does not matter in
// which order gateways learn them, nor who posts one again.
type Facts map[string]string

// Facts returns the facts with their version, and the store's time.
func (s *Store) Facts() (facts Facts, version string, now time.Time, err error) {
	replies, err := s.do(command{"TIME"}, command{"HGETALL", s.prefix + factsKey}, command{"GET", s.prefix + versionKey})
	if err != nil {
		return nil, "", now, err
	}
	now, timeErr := storeTime(replies[0])
	facts, err = replies[1].AsStrMap()
	version, _ = replies[2].ToString() // an empty store has none
	return facts, version, now, s.explain(cmp.Or(timeErr, err))
}

// Post adds the facts that the store lacks, and removes those named, which others have overruled.
func (s *Store) Post(facts Facts, obsolete []string) error {
	commands := []command{{"SET", s.prefix + versionKey, rand.Text()}}
	for name, value := range facts {
		commands = append(commands, command{"HSETNX", s.prefix + factsKey, name, value})
	}
	for _, name := range obsolete {
		commands = append(commands, command{"HDEL", s.prefix + factsKey, name})
	}
	_, err := s.do(commands...)
	return err
}
