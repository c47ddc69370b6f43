// Package redis is a tier in Redis, and the fleet of the nodes that share it. It
// gives them shared entries that survive restarts, a lock and a purge log.
package redis

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// inlineSize is the largest value sent within the plain timeout. A larger
	// one gets a call of its own, with time to travel at slowestTransfer.
	inlineSize      = 512 << 10
	slowestTransfer = 10 << 20 // bytes a second
	// startupWait is how long after Join requests wait for the first contact.
	startupWait = 500 * time.Millisecond
)

// Store is both a store.Tier and a store.Fleet.
type Store struct {
	options Options
	node    store.Node
	client  goredis.UniversalClient
	logger  *zap.Logger
	onIDs   func(IDs)

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	started chan struct{} // closed after the first contact, or startupWait

	breaker       breaker
	purges, users *stream
	userPurges    *batcher[wirePurge]
	scripts       *batcher[*scriptCall]
	early         earlyLeases
	secret        secret
	userBytes     allowance
	lately        recentReads
	backlog       backlog
	wakeups       wakeups

	// Tests make these smaller.
	idleCheck time.Duration
	logBytes  int

	lastVary atomic.Pointer[string] // a good first guess, since sites tend to vary all pages alike
}

// Open returns a store that connects once it has joined a node. It fails only for a
// bad URL. The store calls onIDs with what any node passes to Announce.
func Open(options Options, logger *zap.Logger, onIDs func(IDs)) (*Store, error) {
	newClient, err := parseURL(options)
	if err != nil {
		return nil, err
	}
	s := &Store{
		options: options,
		client:  newClient(),
		logger:  logger.With(zap.String("address", options.Address())),
		onIDs:   onIDs,
		started: make(chan struct{}),
		breaker: breaker{recheck: make(chan struct{}, 1)},

		idleCheck: idleCheck,
		logBytes:  maxLogBytes,
	}
	s.backlog.files.directory = options.pendingDirectory()
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.purges, s.users = s.newStream(s.logKey(), s.channel()), s.newStream(s.usersKey(), s.usersChannel())
	s.purges.saveHistory, s.users.receipts = make(chan struct{}, 1), newReceipts()
	s.userPurges, s.scripts = newBatcher(maxUsersPerRecord, 2, s.sendUsers), newBatcher(pipelineCalls, pipelines, s.sendScripts)
	s.lastVary.Store(new(string))
	return s, nil
}

// Join implements store.Fleet. It connects in the background.
func (s *Store) Join(node store.Node) {
	s.node = node
	s.purges.hear, s.purges.cursor, s.purges.doubt = node.Hear, node.Cursor, s.doubtEverything
	s.users.hear, s.users.cursor, s.users.doubt = node.HearOfUsers, node.UsersCursor, func(cursor) { s.dropUsers() }
	open.Store(s, nil)
	if err := s.backlog.adopt(); err != nil {
		s.logger.Error("some purges that were pending before the restart cannot be read; purge again", zap.Error(err))
	}
	hasPast := node.PurgeSeq() > 0
	s.running.Go(s.watch)
	s.running.Go(s.listen)
	s.running.Go(s.purges.keepHistory)
	if !hasPast {
		return
	}
	<-s.started
	if !s.purges.caughtUp.Load() {
		node.Doubt()
	}
}

// Close implements store.Fleet.
func (s *Store) Close() {
	s.stop()
	s.openBreaker()
	_ = s.client.Close() // it only fails if already closed
	s.running.Wait()
	open.Delete(s)
	s.transferBacklog()
}

func idText(id uint64) string { return strconv.FormatUint(id, 36) }

func transferTime(bytes int64) time.Duration {
	return time.Duration(bytes * int64(time.Second) / slowestTransfer)
}

// milliseconds rounds up, since Redis takes an expiry of zero as an error.
func milliseconds(d time.Duration) int64 { return max(1, (d + time.Millisecond - 1).Milliseconds()) }

var (
	_ store.Tier  = (*Store)(nil)
	_ store.Fleet = (*Store)(nil)
)
