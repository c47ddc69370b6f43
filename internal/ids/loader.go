package ids

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	// MaxIDs is the most ids that a guard's sources may list.
	MaxIDs = 100_000_000
	// earlyReloadGap is the least time between a load and one that a flood asks for.
	earlyReloadGap = 10 * time.Second
	// firstRetry doubles with each failure, until the first load has succeeded.
	firstRetry = 100 * time.Millisecond
	// startupGrace is how long a failed download is not reported. The source may
	// be this very server, which may not listen yet or may still run its old
	// configuration.
	startupGrace = 3 * time.Second
)

// Options are a guard's sources and limits.
type Options struct {
	Sources   []Source
	Capacity  int
	ErrorRate float64
	Refresh   time.Duration
	Probe     float64
	ByPath    bool // a request's id is its path
}

// Loader keeps a guard's list up to date.
type Loader struct {
	Options
	Set     *Set
	Listed  *Listed
	Redis   []*RedisFilter
	Pattern *regexp.Regexp // if set, a source must list an id that fits it
	// IDOf returns the id in a URL, or "" if the guard does not cover it. The
	// loader calls it from one goroutine at a time.
	IDOf   func(*url.URL) string
	Logger *zap.Logger

	loading sync.Mutex
	flood   chan struct{}
	status  atomic.Pointer[Status]
}

// Status is the state of a guard's sources.
type Status struct {
	IDs      int            `json:"ids"`
	Loaded   bool           `json:"loaded"`
	LastLoad time.Time      `json:"last_load,omitzero"`
	Error    string         `json:"error,omitempty"` // of the last load
	Redis    []RedisProblem `json:"redis_problems,omitempty"`
}

// RedisProblem says why a redisbloom key cannot be asked.
type RedisProblem struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// Start loads the sources now, and again every Refresh until ctx ends.
func (l *Loader) Start(ctx context.Context) {
	for _, f := range l.Redis {
		go f.keepChecking(ctx, l.Refresh)
	}
	if len(l.Sources) > 0 {
		l.flood = make(chan struct{}, 1)
		go l.keepLoading(ctx)
	}
}

// Ready reports whether the sources have loaded. No id may be refused before.
func (l *Loader) Ready() bool { return len(l.Sources) == 0 || l.Listed.Load() != nil }

// Has reports whether an id may be listed, added or learned. It takes no lock.
func (l *Loader) Has(id string) bool {
	list := l.Listed.Load()
	return list != nil && list.filter.TestString(id) || l.Set.Has(id)
}

// Knows reports whether an id may exist, asking Redis if need be. Until the
// sources have loaded, any id may.
func (l *Loader) Knows(id string) bool {
	return !l.Ready() || l.Has(id) || slices.ContainsFunc(l.Redis, func(f *RedisFilter) bool { return f.Has(id) })
}

// Status describes the last load, and the last answers from Redis.
func (l *Loader) Status() Status {
	var s Status
	if last := l.status.Load(); last != nil {
		s = *last
	}
	if list := l.Listed.Load(); list != nil {
		s.IDs, s.Loaded = list.items, true
	}
	for _, f := range l.Redis {
		if problem := f.problem.Load(); problem != nil {
			s.Redis = append(s.Redis, RedisProblem(*problem))
		}
	}
	return s
}

// NoteFlood asks for an early load: perhaps the unknown ids are new ones.
func (l *Loader) NoteFlood() {
	select {
	case l.flood <- struct{}{}:
	default:
	}
}

func (l *Loader) keepLoading(ctx context.Context) {
	began, retry, loaded := time.Now(), firstRetry, false
	downloads := slices.ContainsFunc(l.Sources, func(s Source) bool { return IsURL(s.Location) })
	var lastEarly time.Time
	for ctx.Err() == nil {
		start, wait := time.Now(), l.Refresh
		err := l.load(ctx, downloads && !loaded && time.Since(began) < startupGrace)
		loaded = loaded || err == nil
		if !loaded {
			wait = min(retry, l.Refresh)
			retry = wait * 2
		}
		// The gap keeps the loads that floods ask for to a tenth of the time.
		took := time.Since(start)
		gap := max(time.Until(lastEarly.Add(earlyReloadGap)), 10*took)
		if early := l.rest(ctx, wait, gap); early {
			lastEarly = time.Now()
		}
	}
}

// rest waits until the next load is due, and reports whether a flood cut that short.
func (l *Loader) rest(ctx context.Context, wait, atLeast time.Duration) (early bool) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	select {
	case <-ctx.Done():
		return false
	case <-time.After(atLeast):
	}
	select {
	case <-ctx.Done():
		return false
	case <-l.flood:
		return true
	}
}

// Load reads every source into a new filter. If any fails or is empty, the old
// filter stays.
func (l *Loader) Load(ctx context.Context) error { return l.load(ctx, false) }

// load keeps a failure out of the status and the error log if it is expected.
func (l *Loader) load(ctx context.Context, failureExpected bool) error {
	if len(l.Sources) == 0 {
		return nil
	}
	l.loading.Lock()
	defer l.loading.Unlock()
	capacity := l.Capacity
	if old := l.Listed.Load(); old != nil && old.count > capacity {
		capacity = withRoom(old.count)
	}
	built, err := l.build(ctx, capacity)
	if err == nil && built.count > capacity {
		// Reading twice takes far less memory than holding the ids.
		built, err = l.build(ctx, withRoom(built.count))
	}
	status := Status{LastLoad: time.Now()}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && failureExpected:
		l.Logger.Debug("the Bloom guard's sources are not available yet", zap.Error(err))
		return err
	case err != nil:
		status.Error = err.Error()
		l.Logger.Error("could not load the Bloom guard's ids; keeping the old ones", zap.Error(err), zap.Bool("guarding", l.Ready()))
	default:
		l.Listed.Store(built)
		l.Logger.Debug("loaded the Bloom guard's ids", zap.Int("ids", built.items))
	}
	l.status.Store(&status)
	return err
}

func withRoom(count int) int { return count + count/4 }
