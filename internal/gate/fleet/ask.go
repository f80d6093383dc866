package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	questionsChannel = "questions"
	answersChannel   = "answers:" // with the asker's id

	maxAsking    = 32
	maxAnswering = 256
	maxMembers   = 256 // whose answers one question has room for
)

type message struct {
	Question string          `json:"question"` // its id
	From     Member          `json:"from"`
	Body     json.RawMessage `json:"body"`
}

// An Answer is one gateway's reply to Ask.
type Answer[A any] struct {
	From Member
	Body A
}

// Listen answers the other gateways' questions until Close, and takes in the answers to this one's.
// The channel is closed once it has first subscribed.
func Listen[Q, A any](s *Store, answer func(Q) A) (subscribed <-chan struct{}) {
	ctx, stop := context.WithCancel(context.Background())
	s.stopListening = stop
	ready, answering := make(chan struct{}), make(chan struct{}, maxAnswering)
	questions, answers := s.prefix+questionsChannel, s.prefix+answersChannel+s.self.ID
	receive := func(received valkey.PubSubMessage) {
		var m message
		var question Q
		switch {
		case json.Unmarshal([]byte(received.Message), &m) != nil, m.From.ID == s.self.ID:
		case received.Channel == answers:
			s.deliver(m)
		case json.Unmarshal(m.Body, &question) == nil && len(answering) < cap(answering):
			answering <- struct{}{}
			s.listening.Go(func() {
				defer func() { <-answering }()
				_, _ = s.publish(s.prefix+answersChannel+m.From.ID, m.Question, answer(question)) // the asker notices silence
			})
		}
	}
	confirmed := valkey.WithOnSubscriptionHook(ctx, func(valkey.PubSubSubscription) {
		s.subscribed.Do(func() { close(ready) })
	})
	s.listening.Go(func() {
		for ctx.Err() == nil {
			// Attend reports a store that is down, and an asker a gateway that does not answer.
			_ = s.subscriber.Receive(confirmed, s.subscriber.B().Subscribe().Channel(questions, answers).Build(), receive)
			select {
			case <-time.After(Beat):
			case <-ctx.Done():
			}
		}
	})
	return ready
}

func (s *Store) deliver(answer message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.waiting[answer.Question] <- answer:
	default: // too late
	}
}

// publish returns the store's replies: how many gateways were listening, and then those to the further commands.
func (s *Store) publish(channel, question string, body any, further ...command) ([]valkey.ValkeyMessage, error) {
	encoded, err := json.Marshal(body)
	if err == nil {
		encoded, err = json.Marshal(message{Question: question, From: s.self, Body: encoded})
	}
	if err != nil {
		return nil, err
	}
	return s.do(append([]command{{"PUBLISH", channel, string(encoded)}}, further...)...)
}

// Ask puts a question to the other gateways and waits, for two seconds at most, for those that are
// listening. silent has the ones that count as present and gave no answer. Delivery is not certain, so
// whatever must reach every gateway is a fact, and a question only hurries it.
func Ask[Q, A any](s *Store, question Q) (answers []Answer[A], silent []Member, err error) {
	giveUp := time.After(timeout)
	select {
	case s.asking <- struct{}{}:
	case <-giveUp:
		return nil, nil, s.explain(errors.New("too many questions to the other gateways are under way"))
	}
	id, arriving := rand.Text(), make(chan message, maxMembers)
	s.mu.Lock()
	s.waiting[id] = arriving
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting, id)
		<-s.asking
	}()

	replies, err := s.publish(s.prefix+questionsChannel, id, question, command{"TIME"}, command{"HGETALL", s.prefix + membersKey})
	if err != nil {
		return nil, nil, err
	}
	r, err := s.roll(replies[1], replies[2])
	// A gateway that has crashed is present but not listening, and one that is long cut off the reverse.
	listeners, _ := replies[0].AsInt64()
	for silent = r.others; listeners > 1 && len(silent) > 0; listeners-- { // this gateway is one of them
		select {
		case m := <-arriving:
			answer := Answer[A]{From: m.From}
			if json.Unmarshal(m.Body, &answer.Body) == nil {
				answers = append(answers, answer)
				silent = slices.DeleteFunc(silent, func(other Member) bool { return other.ID == m.From.ID })
			}
		case <-giveUp:
			return answers, silent, nil
		}
	}
	return answers, silent, err
}
