package fleet

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	membersKey = "gateways" // a hash of Members, by id
	foundedKey = "founded"  // when the store was first found empty

	// settling is how long a store must have been in use before it is trusted. By then the gateways
	// that are running have put back what it lost.
	settling = time.Second
)

// ErrSettling means that the store is new or has been emptied, and may not have every halt yet.
var ErrSettling = errors.New("the fleet's store is being filled again")

// A Member is a running gateway.
type Member struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Run tells apart two processes that were given copies of one state folder.
	Run  string    `json:"run"`
	Seen time.Time `json:"seen"`
}

func newMember(id string) Member {
	host, _ := os.Hostname() // only a label
	return Member{ID: id, Host: host, Run: rand.Text()}
}

// String names the gateway for an operator.
func (m Member) String() string { return m.Host + "/" + m.ID }

// Self returns this gateway.
func (s *Store) Self() Member { return s.self }

// Others returns the other gateways that were present at the latest Attend.
func (s *Store) Others() []Member { return *s.others.Load() }

// A roll is the list of members at one moment.
type roll struct {
	now     time.Time
	own     Member // the entry under this gateway's id, if there is one
	others  []Member
	expired []string
}

// roll reads the replies to TIME and to HGETALL of the members.
func (s *Store) roll(clock, members valkey.ValkeyMessage) (r roll, err error) {
	now, timeErr := storeTime(clock)
	entries, err := members.AsStrMap()
	for id, entry := range entries {
		var m Member
		switch err := json.Unmarshal([]byte(entry), &m); {
		case err != nil, now.Sub(m.Seen).Abs() > Expiry:
			r.expired = append(r.expired, id)
		case id == s.self.ID:
			r.own = m
		default:
			r.others = append(r.others, m)
		}
	}
	r.now = now
	return r, s.explain(cmp.Or(timeErr, err))
}

// Attend says that this gateway is present and finds out who else is. It returns the version of the
// facts, also with ErrSettling. One goroutine calls it, every Beat.
func (s *Store) Attend() (version string, err error) {
	replies, err := s.do(command{"TIME"}, command{"HGETALL", s.prefix + membersKey}, command{"GET", s.prefix + foundedKey}, command{"GET", s.prefix + versionKey})
	if err != nil {
		return "", err
	}
	r, err := s.roll(replies[0], replies[1])
	if err != nil {
		return "", err
	}
	now, present := r.now, r.own.Run == s.self.Run
	if !present && r.own.Run != "" && !s.posted.IsZero() { // before our first post, it is this gateway's own last run
		return "", fmt.Errorf("the gateway %s has this one's id, so the two would hide each other's spending; give each a state folder of its own, not a copy", r.own)
	}
	s.others.Store(&r.others)
	var writes []command
	for _, id := range r.expired {
		writes = append(writes, command{"HDEL", s.prefix + membersKey, id})
	}

	founded, err := replies[2].AsInt64()
	if err != nil {
		founded = now.UnixMilli()
		writes = append(writes, command{"SET", s.prefix + foundedKey, strconv.FormatInt(founded, 10)})
	}
	if len(writes) > 0 || !present || time.Since(s.posted) >= Renewal {
		self := s.self
		self.Seen = now
		entry, _ := json.Marshal(self) // it has only text and a time of this age
		if _, err := s.do(append(writes, command{"HSET", s.prefix + membersKey, self.ID, string(entry)})...); err != nil {
			return "", err
		}
		s.posted = time.Now()
	}
	version, _ = replies[3].ToString() // an empty store has none
	if now.Sub(time.UnixMilli(founded)).Abs() < settling {
		return version, ErrSettling
	}
	return version, nil
}
