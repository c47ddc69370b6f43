package redis

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/breakwater-cache/breakwater/store"
)

// The messages on the channels, by their first letter.
const (
	eventRecord     = "R" // then a record's cursor, a line feed and its text
	eventLog        = "L" // the log has grown; earlier releases send no R before it
	eventDiscard    = "D" // the log had lost its end, and has been deleted
	eventWake       = "W" // then a lease's key
	eventReceipt    = "A" // then the nonce of a record that a node has applied
	eventSecret     = "S" // there is a new secret
	eventInvalidate = "I" // then a host, a space and a URI; only earlier releases send it
)

// pingAfter is how long a subscription may be silent before it is tested.
const pingAfter = 4 * time.Second

// listen keeps a subscription to the fleet's events.
func (s *Store) listen() {
	for s.ctx.Err() == nil {
		start := time.Now()
		s.subscribe()
		wasInStep := s.purges.inStep.Load() != nil
		s.purges.setInStep(nil)
		s.users.setInStep(nil)
		if wasInStep {
			signal(s.breaker.recheck)
		}
		if time.Since(start) > heartbeat {
			continue
		}
		select {
		case <-time.After(heartbeat / 4):
		case <-s.ctx.Done():
		}
	}
}

func (s *stream) setInStep(m *mirror) {
	s.inStep.Store(m)
	s.progress.send()
}

// listener is the state of one subscription.
type listener struct {
	*Store
	subscription *goredis.PubSub
	subscribed   bool
	pinged       bool
	candidates   [2]*mirror // of each stream: in step once the ping returns, since all older events come before that
	afterRecord  bool       // the last event was a record, which an eventLog repeats
}

// subscribe handles events until the subscription breaks or falls silent.
func (s *Store) subscribe() {
	channels := []string{s.usersChannel(), s.channel()}
	if _, isCluster := s.client.(*goredis.ClusterClient); isCluster {
		// The first name picks the node. Messages between nodes can be lost unnoticed.
		channels = slices.Insert(channels, 0, s.logKey())
	}
	ctx, cancel := s.withTimeout(s.ctx, s.backgroundTimeout())
	l := listener{Store: s, subscription: s.client.Subscribe(ctx, channels...)}
	cancel()
	defer l.subscription.Close()
	defer context.AfterFunc(s.ctx, func() { _ = l.subscription.Close() })()
	for err := error(nil); err == nil; {
		err = l.receive()
	}
}

// receive handles one event, or one period of silence.
func (l *listener) receive() error {
	if l.subscribed && !l.pinged && (!l.purges.isInStep() || !l.users.isInStep()) {
		for i, log := range l.streams() {
			l.candidates[i] = log.mirror.Load()
			if log.inStep.Load() == l.candidates[i] {
				continue // reading could find the log lost before the subscription has led on
			}
			if err := log.readLog(l.backgroundTimeout(), true); err != nil {
				return err
			}
			l.candidates[i] = log.mirror.Load()
		}
		l.checkSecretSoon()
		return l.ping()
	}
	patience := pingAfter
	if l.pinged || !l.subscribed {
		patience = l.backgroundTimeout()
	}
	ctx, cancel := context.WithTimeout(l.ctx, 2*patience)
	defer cancel()
	received, err := l.subscription.ReceiveTimeout(ctx, patience)
	if timeout, _ := errors.AsType[net.Error](err); timeout != nil && timeout.Timeout() && l.subscribed && !l.pinged {
		return l.ping()
	}
	switch event := received.(type) {
	case *goredis.Subscription: // whatever was published before it is lost
		l.subscribed, l.candidates = event.Channel == l.channel(), [2]*mirror{}
		l.enterStep()
		l.wakeups.wakeAll()
	case *goredis.Pong:
		l.pinged = false
		l.enterStep()
	case *goredis.Message:
		if event.Channel == l.users.events {
			return l.handle(l.users, event.Payload)
		}
		return l.handle(l.purges, event.Payload)
	}
	return err
}

func (s *Store) streams() [2]*stream { return [...]*stream{s.purges, s.users} }

func (l *listener) enterStep() {
	for i, log := range l.streams() {
		log.setInStep(l.candidates[i])
	}
}

func (l *listener) ping() error {
	ctx, cancel := l.withTimeout(l.ctx, l.backgroundTimeout())
	defer cancel()
	l.pinged = true
	return l.subscription.Ping(ctx)
}

func (l *listener) handle(log *stream, event string) error {
	kind, text := event[:min(1, len(event))], event[min(1, len(event)):]
	repeats := l.afterRecord
	l.afterRecord = false
	switch kind {
	case eventWake:
		l.wakeups.wake(text)
	case eventReceipt:
		log.receipts.count(text)
	case eventSecret:
		l.checkSecretSoon()
	case eventInvalidate:
		// A fetch that is under way may yet put the old page in Redis, so it needs a record.
		if host, uri, _ := strings.Cut(text, " "); l.node.Holds(host, uri) {
			_ = l.node.Purge(store.PurgeOfURL(host, uri)) // it takes effect in any case
			l.InvalidateLater(host, uri)
		}
	case eventRecord:
		place, body, _ := strings.Cut(text, "\n")
		l.afterRecord = body != ""
		r := logged{parseCursor(place), log.decode(body)}
		err := log.take(r)
		if err == nil && body != "" && log.receipts != nil {
			log.confirm(r.nonce)
		}
		return err
	case eventLog, eventDiscard:
		if !repeats {
			return log.readLog(l.backgroundTimeout(), true)
		}
	}
	return nil
}

// take applies a record that came by the subscription if it is the next one, and
// otherwise reads the log.
func (s *stream) take(r logged) error {
	err := s.exclusively(5*s.backgroundTimeout(), func() error {
		m := s.mirror.Load()
		head := m.head.Load()
		follows := r.logID == logID{head.epoch, head.seq + 1} || r.seq == 1 && r.epoch != head.epoch && !slices.Contains(m.earlier, r.epoch)
		switch {
		case m.applied(r.nonce):
		case follows && s.inStep.Load() == m:
			s.apply(m, r)
		default:
			return errLogLost
		}
		return nil
	})
	if errors.Is(err, errLogLost) {
		return s.readLog(s.backgroundTimeout(), true)
	}
	return err
}

// broadcast wakes all who wait for a change.
type broadcast struct {
	mu      sync.Mutex
	changed chan struct{}
}

// next returns a channel that the next send closes.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}
