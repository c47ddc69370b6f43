package redis

import (
	"cmp"
	"encoding/hex"
	"errors"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/breakwater-cache/breakwater/store"
)

// secretCheck is how often a node looks whether Redis has lost the secret and nothing else.
const secretCheck = time.Minute

// secret is the fleet's key for the digests of users. Only the heartbeat changes it.
type secret struct {
	key     atomic.Pointer[[32]byte]
	due     atomic.Bool
	checked time.Time
	epoch   uint64 // the purge log's at that time
}

// secretScript returns the secret. If there is none, it stores ARGV[1] and tells the
// channel in ARGV[2]. For PERSIST, see luaLog.
var secretScript = goredis.NewScript(`
local secret = redis.pcall('GET', KEYS[1])
if type(secret) == 'string' and #secret == 64 and not string.find(secret, '%X') then return secret end
redis.call('PERSIST', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1])
redis.call('PUBLISH', ARGV[2], '` + eventSecret + `')
return ARGV[1]
`)

// Secret implements store.Fleet.
func (s *Store) Secret() *[32]byte {
	if key := s.secret.key.Load(); key != nil {
		return key
	}
	<-s.started
	return s.secret.key.Load()
}

func (s *Store) checkSecretSoon() {
	s.secret.due.Store(true)
	signal(s.breaker.recheck)
}

// checkUsers is the heartbeat's work for users' entries. An idle node leaves their
// log to the subscription, and checks the secret only when it may have changed.
func (s *Store) checkUsers(busy, wasOpen bool) error {
	epoch, _ := s.purges.head()
	asked := s.secret.due.Swap(false)
	due := asked || wasOpen || epoch != s.secret.epoch || time.Since(s.secret.checked) > secretCheck
	if !due && !busy && s.users.isInStep() {
		return nil
	}
	// The log comes first: without the secret, no user's entry can be found.
	if err := s.users.catchUp(s.backgroundTimeout()); err != nil || !due {
		return err
	}
	s.secret.checked, s.secret.epoch = time.Now(), epoch
	return s.agreeOnSecret()
}

// agreeOnSecret takes the secret that Redis has, or gives Redis this node's.
func (s *Store) agreeOnSecret() error {
	old := s.secret.key.Load()
	ctx, cancel := s.withTimeout(s.ctx, s.backgroundTimeout())
	defer cancel()
	offered := hex.EncodeToString(cmp.Or(old, store.NewSecret())[:])
	text, err := secretScript.Run(ctx, s.client, []string{s.secretKey()}, offered, s.usersChannel()).Text()
	if err != nil || old != nil && text == offered {
		return err
	}
	key, err := hex.DecodeString(text)
	if err != nil || len(key) != len(old) {
		return errors.New("the fleet's secret is malformed")
	}
	s.secret.key.Store((*[32]byte)(key))
	if old != nil {
		// While nodes had different secrets, a write on one named nobody on another.
		s.hold(recordsOf(convert(store.PurgeOfUser(""), toWire), false))
		s.dropUsers()
	}
	return nil
}
