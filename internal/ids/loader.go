package ids

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
	"go.uber.org/zap"
)

const (
	// MaxIDs is the most ids that a guard's sources may list.
	MaxIDs = 100_000_000
	// earlyReloadGap is the least time between a load and one that a flood asks for.
	earlyReloadGap = 10 * time.Second
	firstRetry     = 250 * time.Millisecond
)

// Options are a guard's numbers and lists.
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
	Set    *Set
	Listed *Listed
	// IDOf returns the id in a URL, or "" if the guard does not cover it. The
	// loader calls it from one goroutine at a time.
	IDOf   func(*url.URL) string
	Logger *zap.Logger

	loading sync.Mutex
	flood   chan struct{}
	status  atomic.Pointer[Status]
}

// Status is how the last load went.
type Status struct {
	IDs      int       `json:"ids"`
	Loaded   bool      `json:"loaded"`
	LastLoad time.Time `json:"last_load,omitzero"`
	Error    string    `json:"error,omitempty"`
}

// Start loads the sources now, and again every Refresh until ctx ends.
func (l *Loader) Start(ctx context.Context) {
	if len(l.Sources) > 0 {
		l.flood = make(chan struct{}, 1)
		go l.keepLoading(ctx)
	}
}

// Ready reports whether the set has all that it should before ids are refused.
func (l *Loader) Ready() bool { return len(l.Sources) == 0 || l.Listed.Load() != nil }

// Has reports whether an id may be listed, added or learned. It takes no lock.
func (l *Loader) Has(id string) bool {
	list := l.Listed.Load()
	return list != nil && list.filter.TestString(id) || l.Set.Has(id)
}

// Status describes the last load.
func (l *Loader) Status() Status {
	var s Status
	if last := l.status.Load(); last != nil {
		s = *last
	}
	if list := l.Listed.Load(); list != nil {
		s.IDs, s.Loaded = list.items, true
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
	retry := firstRetry
	var lastEarly time.Time
	for ctx.Err() == nil {
		start, wait := time.Now(), l.Refresh
		if err := l.Load(ctx); err != nil && !l.Ready() {
			// The source may be this very server, which is still starting.
			wait = min(retry, l.Refresh)
			retry = wait * 2
		}
		// Floods may keep the loader busy for at most a tenth of the time.
		took := time.Since(start)
		gap := max(time.Until(lastEarly.Add(earlyReloadGap)), 10*took)
		if l.rest(ctx, wait, gap) {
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

// Load reads every source into a new list. If any fails or is empty, the old
// list stays.
func (l *Loader) Load(ctx context.Context) error {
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

func (l *Loader) build(ctx context.Context, capacity int) (*list, error) {
	r := reader{Loader: l, ctx: ctx, built: &list{filter: bloom.NewWithEstimates(uint(capacity), l.ErrorRate)}}
	for _, source := range l.Sources {
		before, pathsBefore := r.built.items, r.paths
		switch err := r.read(source); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", source, err)
		case r.built.items == before:
			return nil, fmt.Errorf("%s: it is empty, or none of its URLs has an id that the guard covers", source)
		case l.ByPath && r.paths == pathsBefore:
			return nil, fmt.Errorf("%s: it lists no paths, so say where a request has its id, such as `id {path.1}`", source)
		}
	}
	return r.built, nil
}

// reader turns sources into a list.
type reader struct {
	*Loader
	ctx   context.Context
	built *list
	paths int // how many of the ids are
}

func (r *reader) read(source Source) error {
	// A guard over the whole site must not refuse its own sitemap.
	opening := func(u *url.URL) {
		if id := r.IDOf(u); id != "" {
			r.Set.Add(id)
		}
	}
	return Read(r.ctx, source, opening, func(item []byte) error {
		if source.Sitemap && item[0] == '/' { // a sitemap lists URLs, even if only by path
			item = append([]byte("http://"), item...)
		}
		return r.line(item)
	})
}

func (r *reader) line(text []byte) error {
	before := r.built.count
	if !bytes.ContainsAny(text, "%:") && (r.ByPath || text[0] != '/') { // most lines are just an id, and need no copy
		r.add(text)
	} else {
		for _, id := range Forms(string(text), r.IDOf) {
			r.add([]byte(id))
		}
	}
	if r.built.count > before {
		r.built.items++
	}
	if r.built.items > MaxIDs {
		return fmt.Errorf("it has more than %d ids", MaxIDs)
	}
	return nil
}

func (r *reader) add(id []byte) {
	r.built.filter.Add(id)
	if r.built.count++; id[0] == '/' {
		r.paths++
	}
}

// Forms returns the ids that an item may stand for: itself, unless it is a whole
// URL, and the one in it if it is a URL or path. Placeholders give ids decoded,
// but a "%" may be part of one.
func Forms(item string, idOf func(*url.URL) string) (forms []string) {
	asURL := item
	if !IsURL(item) {
		forms, asURL = []string{item}, "http://"+item
		if decoded, err := url.PathUnescape(item); err == nil && decoded != item {
			forms = append(forms, decoded)
		}
		if !strings.HasPrefix(item, "/") {
			return forms
		}
	}
	if u, err := ParseURL(asURL); err == nil {
		if id := idOf(u); id != "" && !slices.Contains(forms, id) {
			forms = append(forms, id)
		}
	}
	return forms
}
