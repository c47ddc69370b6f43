package redis

import (
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// receipts lets a purge of a user wait until the other nodes have applied it, so that
// the user's next read sees the write on any of them.
type receipts struct {
	sender string // starts the nonces of this node's records

	mu      sync.Mutex
	awaited map[string]int // the receipts so far, by the record's nonce
	// silent is how many of the listeners have let a wait run out. Nobody waits for
	// them again until a receipt comes late, or the number of listeners changes.
	silent, listeners int
	progress          broadcast
}

func newReceipts() *receipts { return &receipts{sender: newNonce() + "-", awaited: map[string]int{}} }

// receiptScript sends ARGV[2] to the channel in ARGV[1]. Its key picks the Cluster
// node at which everybody listens.
var receiptScript = goredis.NewScript(`return redis.call('PUBLISH', ARGV[1], ARGV[2])`)

// confirm tells a record's sender that this node has applied it.
func (s *stream) confirm(nonce string) {
	if strings.HasPrefix(nonce, s.receipts.sender) {
		s.receipts.count(nonce)
		return
	}
	go func() {
		_, _ = s.run(receiptScript, 0, []string{s.key}, s.events, eventReceipt+nonce) // if that fails, the sender's wait runs out
	}()
}

// expect returns the nonce for a record that is about to be sent. await must follow.
func (r *receipts) expect() string {
	if r == nil {
		return newNonce()
	}
	nonce := r.sender + newNonce()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited[nonce] = 0
	return nonce
}

// count notes a receipt, if it is for this node.
func (r *receipts) count(nonce string) {
	if r == nil || !strings.HasPrefix(nonce, r.sender) {
		return
	}
	defer r.progress.send()
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, awaited := r.awaited[nonce]; awaited {
		r.awaited[nonce]++
	} else {
		r.silent = 0
	}
}

// await waits for the receipts of the listeners that Redis has sent a record to.
func (r *receipts) await(nonce string, listeners int, timeout time.Duration) {
	if r == nil {
		return
	}
	deadline := time.After(timeout)
	for expired := false; ; {
		progress := r.progress.next()
		if done := r.settle(nonce, listeners, expired); done {
			return
		}
		select {
		case <-progress:
		case <-deadline:
			expired = true
		}
	}
}

// settle ends a wait that has enough receipts or has expired, and reports whether it did.
func (r *receipts) settle(nonce string, listeners int, expired bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	lacking := listeners - r.awaited[nonce]
	if listeners > 0 && listeners != r.listeners {
		r.silent, r.listeners = 0, listeners
	}
	if lacking > r.silent && !expired {
		return false
	}
	if listeners > 0 {
		r.silent = max(lacking, 0)
	}
	delete(r.awaited, nonce)
	return true
}
