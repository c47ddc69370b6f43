package memory

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// limitSteps is the number of values that the limit of pages can take. Each
	// change restarts otter's tuning of its window, so changes should be rare.
	limitSteps = 64
	// minSlack is the least memory that may be in flight without evicting anything.
	minSlack = 2 << 20
)

// balancer keeps the limit of pages in line with the store's other uses of memory.
type balancer struct {
	mu        sync.Mutex
	limit     atomic.Int64 // what otter was last told
	others    atomic.Pointer[otherLimits]
	evicted   atomic.Int64 // bytes that W-TinyLFU has evicted since the shares were checked
	scheduled atomic.Bool
}

// Resize changes the store's size. It evicts only what no longer fits.
func (s *Store) Resize(maxSize int64) {
	s.maxSize.Store(maxSize)
	s.account.Resize(maxSize)
	s.shares.resize(maxSize)
	s.balance()
}

// Footprint is the bytes that count towards the store's size. It takes no lock.
func (s *Store) Footprint() int64 {
	return s.pageBytes.Load() + s.userBytes.Load() + s.negativeBytes.Load() + s.account.Outside()
}

// MaxSize is the store's size.
func (s *Store) MaxSize() int64 { return s.maxSize.Load() }

func pageBudget(maxSize int64) int64 { return maxSize - maxSize/10 }

// capacity is the bytes that pages may take now. Memory that is in use outside the
// store comes out of it, down to a floor that keeps the cache working.
func (s *Store) capacity() int64 {
	maxSize := s.maxSize.Load()
	// Those bytes turn over quickly, so each has garbage beside it that the
	// collector has yet to notice. They count one and a half times.
	outside := max(0, s.account.Outside()-max(maxSize/32, minSlack)) * 3 / 2
	return max(pageBudget(maxSize)-outside, pageBudget(maxSize)*3/10)
}

// Full reports whether a new page would push out another. It takes no lock.
func (s *Store) Full() bool { return !s.HasRoom(0) }

// HasRoom reports whether n more bytes would push out no page.
func (s *Store) HasRoom(n int64) bool { return s.pageBytes.Load()+n <= s.capacity()/20*19 }

// Affords reports whether one page of n bytes would leave as much room for others.
func (s *Store) Affords(n int64) bool { return n <= s.capacity()/2 }

// shareable is the bytes that are divided into fair shares. The rest of the
// capacity always goes to the most popular pages.
func (s *Store) shareable() int64 { return s.capacity() / 10 * 9 }

func (s *Store) step() int64 { return max(1, pageBudget(s.maxSize.Load())/limitSteps) }

// wantedLimit is the capacity less the reserved bytes, rounded down to a step.
func (s *Store) wantedLimit() int64 {
	budget, step := pageBudget(s.maxSize.Load()), s.step()
	taken := budget - s.capacity() + s.reservedBytes.Load()
	return max(budget-(taken+step-1)/step*step, step)
}

// otherLimits are the sizes of the caches beside those for shared pages.
type otherLimits struct{ negatives, users int64 }

// wantedOthers gives users half of the tenth that is not for pages, and whatever
// shared pages do not fill. They get the half only once there are any.
func (s *Store) wantedOthers() otherLimits {
	maxSize, step := s.maxSize.Load(), s.step()
	rest := maxSize - pageBudget(maxSize)
	unused := max(0, (s.capacity()-s.pageBytes.Load())/step-1) * step
	limits := otherLimits{negatives: rest, users: rest/2 + unused}
	if s.userBytes.Load() > 0 {
		limits.negatives -= rest / 2
	}
	return limits
}

func (s *Store) unbalanced() bool {
	if others := s.balancer.others.Load(); others == nil || *others != s.wantedOthers() {
		return true
	}
	return s.wantedLimit() != s.balancer.limit.Load() || s.reservedBytes.Load() > 0 && s.balancer.evicted.Load() > s.step()
}

// balanceSoon is for callers that hold locks or must not wait.
func (s *Store) balanceSoon() {
	if !s.unbalanced() {
		return
	}
	already := s.balancer.scheduled.Swap(true)
	if !already {
		go func() {
			s.balancer.scheduled.Store(false)
			s.balance()
		}()
	}
}

// balance sets the limit of pages. Lowering it can move more slots to reserved,
// which lowers it again, so balance repeats until nothing changes.
func (s *Store) balance() {
	s.balancer.mu.Lock()
	defer s.balancer.mu.Unlock()
	for range 2 * limitSteps {
		if !s.unbalanced() {
			return
		}
		s.balancer.evicted.Store(0)
		if s.Full() {
			s.dropExcess()
		}
		if old, others := s.balancer.others.Load(), s.wantedOthers(); old == nil || *old != others {
			s.balancer.others.Store(&others)
			s.negatives.SetMaximum(uint64(others.negatives))
			s.userPages.SetMaximum(uint64(others.users - others.users/10))
			s.userNegatives.SetMaximum(uint64(others.users / 10))
		}
		if limit := s.wantedLimit(); limit != s.balancer.limit.Load() {
			s.balancer.limit.Store(limit)
			s.pages.SetMaximum(uint64(limit))
		}
	}
}

// reserve saves a slot that W-TinyLFU is evicting, if its host is within its
// share. The slot is in reserved before it leaves pages, so no hit is lost.
func (s *Store) reserve(hash uint64, sl slot) bool {
	defer s.balanceSoon()
	s.balancer.evicted.Add(int64(sl.weight))
	owed := s.shares.reserve(hash, sl.host, s.shareable())
	if owed {
		s.reservedBytes.Add(int64(sl.weight))
		s.reserved.Set(hash, s.enter(hash, sl))
	}
	return owed
}

func (s *Store) leaveReserved(hash uint64, sl slot, evicted bool) {
	s.shares.unreserve(hash, sl.host)
	s.reservedBytes.Add(-int64(sl.weight))
	s.leave(hash, sl, evicted)
}

// dropExcess evicts the least used reserved slots of the hosts that have gone over
// their share, because they have grown or their share has shrunk.
func (s *Store) dropExcess() {
	total, now := s.shareable(), time.Now()
	for _, h := range s.shares.overdrawn(total) {
		for {
			var sample []*store.Entry
			for _, hash := range s.shares.sampleExcess(h, total) {
				if found, ok := s.reserved.GetEntryQuietly(hash); ok {
					sample = append(sample, found.Value.first())
				}
			}
			if len(sample) == 0 {
				break
			}
			if sl, dropped := s.reserved.Invalidate(maphash.String(s.seed, leastUsed(sample, now).Key.ID)); dropped {
				s.evictions.Add(uint64(len(sl.entries())))
			}
		}
	}
}
