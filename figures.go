package breakwater

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/history"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// figures are the node's counts and history. They outlive configs.
type figures struct {
	admin.Node

	runtime *runtime
	latest  atomic.Pointer[described]
	start   sync.Once
	closed  atomic.Bool
}

// follow gives a place to each host and origin of a config that has come into charge.
func (f *figures) follow(a *App) {
	var hosts []string
	var origins []*limit.Origin
	for _, h := range a.handlers {
		hosts = append(hosts, routes.HostsOf(strings.ToLower(h.plain.ID))...)
	}
	for _, app := range a.runtime.ready() { // the old config may still be serving
		for _, h := range app.handlers {
			origins = append(origins, h.origins()...)
		}
	}
	f.Sites.Name(slices.DeleteFunc(hosts, func(host string) bool { return strings.ContainsAny(host, "*{") }))
	f.Origins.Keep(origins)
	f.latest.Store(&described{a, a.describeBlocks()})
	f.start.Do(func() {
		now := time.Now()
		f.runtime, f.Started = a.runtime, now
		f.Reloaded.Store(&now)
		f.History.Start(now)
		f.sampleSoon()
	})
}

// reloaded forgets why pages were not stored, since the new config may have mended that.
func (f *figures) reloaded() {
	now := time.Now()
	f.Reloaded.Store(&now)
	f.runtime.notes.Clear()
	f.Uncached.Clear()
	f.History.Note(now, history.Reload, "")
}

func (f *figures) purged(r *purge.Request) {
	f.History.Note(time.Now(), history.Purge, admin.DescribePurge(r))
}

// Close is called when the last config has ended.
func (rt *runtime) Close() { rt.figures.closed.Store(true) }

// sampleSoon takes a sample as the next second begins, and so on until the runtime closes.
func (f *figures) sampleSoon() {
	time.AfterFunc(time.Until(time.Now().Truncate(time.Second).Add(time.Second)), func() {
		if !f.closed.Load() {
			f.sample()
			f.sampleSoon()
		}
	})
}

func (f *figures) sample() {
	var troubles []history.Trouble
	note := func(happens bool, kind history.Kind, subject, detail string) {
		if happens {
			troubles = append(troubles, history.Trouble{Kind: kind, Subject: subject, Detail: detail})
		}
	}
	for _, s := range f.runtime.storages() {
		if s.redis != nil {
			health := s.redis.Health()
			note(!health.Up && health.Cause != "", history.RedisDown, health.Address, health.Cause)
		}
		if s.disk != nil {
			usage := s.disk.Usage()
			note(!usage.Up && usage.Cause != "", history.DiskDown, usage.Directory, usage.Cause)
		}
	}
	allQueued := 0
	for origin, tally := range f.Origins.All() {
		overloaded, queued := origin.Pressure()
		allQueued += queued
		note(overloaded, history.Overload, origin.Name(), "")
		note(tally.Down(), history.OriginDown, origin.Name(), "")
	}
	t := &f.Total
	f.History.Sample(time.Now(), history.Counts{
		Requests: t.Requests(), Hits: t.Outcome(outcome.Hit), Stale: t.Outcome(outcome.Stale) + t.Outcome(outcome.Updating),
		Rejected: t.Outcome(outcome.Rejected), OriginRequests: t.Figure(stats.OriginRequests), OriginErrors: t.Figure(stats.OriginErrors),
		Answers: t.Figure(stats.Answers), AnswerMicros: t.Figure(stats.AnswerMicros),
	}, allQueued, troubles)
}
