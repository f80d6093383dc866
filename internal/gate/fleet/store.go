// Package fleet is a gateway's link to the Valkey or Redis server through which several act as one.
//
// The store is a notice board and never the only copy of anything. It holds who is present, the facts
// that all must know, and each gateway's claims on the budgets. What those mean is for other packages,
// which keep their own part on disk and post it again when it is missing. So the store needs no
// persistence, and runs no scripts.
//
// Every exchange has a deadline, and no error shows the store's password.
package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

const (
	// Beat is how often a gateway looks at the store.
	Beat = 100 * time.Millisecond
	// Renewal is how often it posts again what would otherwise expire.
	Renewal = time.Second
	// Grace is how long it goes on serving after it was last in step with the store.
	Grace = 5 * time.Second
	// Expiry is how long the others honour what it holds. It is longer than Grace by the time that its
	// calls may take to stop.
	Expiry = 10 * time.Second

	// timeout bounds one exchange with the store, and the wait for other gateways' answers.
	timeout = 2 * time.Second
	// formatVersion is in every key, so that gateways of different formats never read each other's.
	formatVersion = 1
)

// Unreachable refuses what cannot be done without the store.
var Unreachable = classify.Refuse(classify.RuleUpstream,
	"this gateway cannot reach the store that holds its fleet's budgets and halts, so it runs nothing; retry in a few seconds, and tell the operator if it lasts")

// A Store is one gateway's connection. It connects again by itself, and is safe for concurrent use.
type Store struct {
	client valkey.Client
	// subscriber is a connection of its own. On a shared one, Redis 7.0 puts a message that the gateway
	// publishes inside the reply to that transaction, and the client library panics.
	subscriber valkey.Client
	settings   config.Fleet
	prefix     string
	self       Member

	// inStep is when the latest round began that went well, or nil before the first.
	inStep atomic.Pointer[time.Time]
	others atomic.Pointer[[]Member]
	// leftReplica is when the connections were last given up for leading to a replica.
	leftReplica atomic.Pointer[time.Time]
	// posted is when this gateway last said that it is present. Attend's caller owns it.
	posted time.Time

	asking  chan struct{} // bounds the questions under way
	mu      sync.Mutex
	waiting map[string]chan message // for the answers to each of them

	stopListening context.CancelFunc
	listening     sync.WaitGroup
	subscribed    sync.Once
}

// Open prepares a connection for the gateway with this id, which must stay the same across restarts.
// A store that is down is no error here.
func Open(settings config.Fleet, id string) (*Store, error) {
	options := valkey.ClientOption{
		InitAddress: []string{settings.Address}, SelectDB: settings.Database,
		Username: settings.User, Password: string(settings.Password),
		Dialer: net.Dialer{Timeout: timeout, KeepAlive: time.Second}, ConnWriteTimeout: timeout,
		// One connection each, so that commands reach the store in the order in which they were given.
		ForceSingleClient: true, PipelineMultiplex: -1, AlwaysPipelining: true,
		DisableCache: true, DisableRetry: true,
	}
	var err error
	if options.TLSConfig, err = tlsConfig(settings); err != nil {
		return nil, err
	}
	s := &Store{
		settings: settings, self: newMember(id), asking: make(chan struct{}, maxAsking), waiting: map[string]chan message{},
		// Channels belong to no database, so its number goes into the names.
		prefix: fmt.Sprintf("selectgate:v%d:%d:", formatVersion, settings.Database), stopListening: func() {},
	}
	s.others.Store(new([]Member))
	if s.client, err = valkey.NewClient(options); s.client == nil {
		return nil, s.explain(err)
	}
	if s.subscriber, err = valkey.NewClient(options); s.subscriber == nil {
		s.client.Close()
		return nil, s.explain(err)
	}
	return s, nil
}

func tlsConfig(settings config.Fleet) (*tls.Config, error) {
	if !settings.TLS {
		return nil, nil
	}
	host, _, err := net.SplitHostPort(settings.Address)
	secured := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if err != nil || settings.CAFile == "" {
		return secured, err
	}
	pem, err := os.ReadFile(settings.CAFile)
	if err != nil {
		return nil, fmt.Errorf("reading fleet.ca_file: %w", err)
	}
	if secured.RootCAs = x509.NewCertPool(); !secured.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("fleet.ca_file: %s holds no PEM certificate", settings.CAFile)
	}
	return secured, nil
}

// Close leaves the fleet. Attend must not be running.
func (s *Store) Close() {
	s.stopListening()
	s.listening.Wait()
	s.subscriber.Close()
	if s.InStep() {
		_, _ = s.do(command{"HDEL", s.prefix + membersKey, s.self.ID}) // failing that, the entry expires
	}
	s.client.Close()
}

// Confirm notes that the gateway knows all that the store held at that time.
func (s *Store) Confirm(asOf time.Time) { s.inStep.Store(&asOf) }

// InStep reports whether Confirm was given a time within Grace. If not, the gateway must run nothing.
func (s *Store) InStep() bool {
	asOf := s.inStep.Load()
	return asOf != nil && time.Since(*asOf) < Grace
}

// A command is a name, a key if it takes one, and arguments.
type command []string

// do runs commands as one transaction, and returns their replies.
func (s *Store) do(commands ...command) ([]valkey.ValkeyMessage, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	batch := valkey.Commands{s.client.B().Multi().Build()}
	for _, c := range commands {
		batch = append(batch, s.client.B().Arbitrary(c[0]).Args(c[1:]...).Build())
	}
	results := s.client.DoMulti(ctx, append(batch, s.client.B().Exec().Build())...)
	for _, result := range results {
		if err := result.Error(); err != nil {
			s.leaveReplica(ctx, err)
			return nil, s.explain(err)
		}
	}
	replies, err := results[len(results)-1].ToArray()
	if err != nil || len(replies) != len(commands) {
		return nil, s.explain(errors.New("the reply to a transaction is malformed"))
	}
	for _, reply := range replies {
		if err := reply.Error(); err != nil && !valkey.IsValkeyNil(err) {
			return nil, s.explain(err)
		}
	}
	return replies, nil
}

// leaveReplica hangs up if err says that the server has become a replica. After a failover the store's
// name leads to the new primary, but only for new connections, which the clients make by themselves.
func (s *Store) leaveReplica(ctx context.Context, err error) {
	code, _, _ := strings.Cut(err.Error(), " ")
	if code != "READONLY" && code != "MASTERDOWN" {
		return
	}
	if last := s.leftReplica.Load(); (last == nil || time.Since(*last) > Renewal) && s.leftReplica.CompareAndSwap(last, new(time.Now())) {
		for _, client := range []valkey.Client{s.subscriber, s.client} {
			client.Do(ctx, client.B().Quit().Build()) // which fails only on a connection that is gone anyway
		}
	}
}

// explain keeps only an error's text, without the password: a server can quote what it was sent.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if s.settings.Password != "" {
		text = strings.ReplaceAll(text, string(s.settings.Password), s.settings.Password.String())
	}
	text, _, _ = strings.Cut(text, ", with args beginning with") // those are cut short, so the password might not match
	return fmt.Errorf("the fleet's store at %s: %s", s.settings.Address, text)
}

// storeTime reads the reply to TIME. Gateways compare times only on this clock, never on their own.
func storeTime(reply valkey.ValkeyMessage) (time.Time, error) {
	parts, err := reply.AsIntSlice()
	if err != nil || len(parts) != 2 {
		return time.Time{}, errors.New("the reply to TIME is malformed")
	}
	return time.Unix(parts[0], parts[1]*int64(time.Microsecond)).UTC(), nil
}
