package config

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Settings is Options checked, parsed and completed with defaults.
type Settings struct {
	Policy       rules.Policy
	HotTTL       time.Duration
	HotHits      uint64
	Jitter       Jitter
	EarlyRefresh bool
	HonorClient  bool

	Lock                               bool
	LockAge, LockTimeout, FetchTimeout time.Duration

	Stale            rules.StalePolicy
	BackgroundUpdate bool
	Inactive         time.Duration

	AdaptiveLimit       bool
	OriginConcurrency   int // 0 is unlimited, unless the limit is adaptive
	DegradedConcurrency int
	QueueTimeout        time.Duration

	Keys          keys.Rules
	Trusted       names.Set
	Compress      []coding.Coding
	Store         StoreSettings
	MaxObjectSize int64

	Bloom []BloomSettings
	Purge PurgeSettings
}

// Jitter is a random addition to a lifetime: up to a share of it, or up to a
// fixed time.
type Jitter struct {
	Share float64
	Fixed time.Duration
}

// Add returns a lifetime with a random addition.
func (j Jitter) Add(lifetime time.Duration) time.Duration {
	return lifetime + time.Duration(rand.Float64()*(j.Share*float64(lifetime)+float64(j.Fixed)))
}

// Check reports the first value that is wrong in itself, whatever the other
// options say. It reads no environment, which may not be the server's.
func (o *Options) Check() error {
	var c checker
	o.settings(&c)
	return c.err
}

// Resolve checks each option, and returns the settings.
func (o *Options) Resolve() (*Settings, error) {
	var c checker
	s := o.settings(&c)
	s.Store.Redis.URL = c.secret("store redis", s.Store.Redis.URL)
	c.redisURL(s.Store.Redis.URL)
	s.Purge.Token = c.secret("purge token", s.Purge.Token)
	return s, c.err
}

// CheckTogether is Check for a complete block: it also finds options that
// contradict or need each other.
func (o *Options) CheckTogether() error {
	var c checker
	s := o.settings(&c)
	if s.MaxObjectSize > s.Store.MaxSize/2 {
		c.failf("max_object_size", "%s is more than half of max_size; lower it, or raise max_size", o.MaxObjectSize)
	}
	if s.HotTTL > 0 && o.TTL == "" && len(o.StatusTTL) == 0 {
		c.failf("hot_ttl", "it replaces ttl, which is not set; add a line such as `ttl 1m`")
	}
	if s.Purge.Path != "" && !s.Purge.Open() {
		c.failf("purge path", "nobody may purge; add `allow <ip range>` or `token <secret>`")
	}
	for _, b := range s.Bloom {
		if len(b.RedisKeys) > 0 && s.Store.Redis.URL == "" {
			c.failf("source redisbloom", "it asks the store's Redis; add `store redis <url>`")
		}
		if b.Probe == 0 && len(b.Sources)+len(b.RedisKeys) == 0 {
			c.failf("probe", "0 trusts the list outright, and there is no list; add a `source`")
		}
	}
	return c.err
}

func (o *Options) settings(c *checker) *Settings {
	s := &Settings{
		Policy:       o.policy(c),
		HotTTL:       c.duration("hot_ttl", o.HotTTL, 0, "off", 0),
		HotHits:      uint64(c.count("hot_ttl hits", o.HotHits, 10, 1, math.MaxInt32)),
		Jitter:       c.jitter(o.Jitter),
		EarlyRefresh: enabled(o.EarlyRefresh, true),
		HonorClient:  enabled(o.HonorClient, false),

		Lock:         enabled(o.Lock, true),
		LockAge:      c.positivePeriod("lock_age", o.LockAge, 5*time.Second),
		LockTimeout:  c.period("lock_timeout", o.LockTimeout, 15*time.Second),
		FetchTimeout: c.positivePeriod("fetch_timeout", o.FetchTimeout, time.Minute),

		Stale: rules.StalePolicy{
			Written:    len(o.UseStale) > 0,
			Conditions: c.conditions(o.UseStale),
			MaxStale:   c.duration("max_stale", o.MaxStale, 10*time.Minute, "forever", Forever),
			MaxOnError: c.duration("max_stale_on_error", o.MaxStaleOnError, 24*time.Hour, "forever", Forever),

			BriefIsLive: len(o.UseStale) == 0 && o.MaxStale == "",
		},
		BackgroundUpdate: enabled(o.BackgroundUpdate, true),
		Inactive:         c.positivePeriod("inactive", o.Inactive, 24*time.Hour),

		DegradedConcurrency: c.count("degraded_concurrency", o.DegradedConcurrency, 32, 1, math.MaxInt32),
		QueueTimeout:        c.period("queue_timeout", o.QueueTimeout, 10*time.Second),

		Keys:     o.keyRules(c),
		Trusted:  c.handlers(sinceOff(o.Trust)),
		Compress: c.codings(listOr(o.Compress, []string{"br", "zstd", "gzip"})),
		Store:    o.storeSettings(c),
		Purge:    cmp.Or(o.Purge, &Purge{}).settings(c),
	}
	switch o.OriginConcurrency {
	case "", "auto":
		s.AdaptiveLimit = true
	case "unlimited":
	default:
		s.OriginConcurrency = c.count("origin_concurrency (auto, unlimited or a number)", o.OriginConcurrency, 0, 1, math.MaxInt32)
	}
	s.MaxObjectSize = c.size("max_object_size", o.MaxObjectSize, min(16e6, s.Store.MaxSize/2), 1, 500e6)
	for i := range o.Bloom {
		s.Bloom = append(s.Bloom, o.Bloom[i].settings(c))
	}
	if _, known := presetText(o.Preset); !known && o.Preset != "" {
		c.oneOf("preset", o.Preset, PresetNames...)
	}
	return s
}

func (o *Options) policy(c *checker) rules.Policy {
	p := rules.Policy{TTL: o.lifetimes(c), Heuristic: c.duration("heuristic", o.Heuristic, 0, "off", 0)}
	p.ForceNegative = o.ForceNegativeTTL
	if p.ForceNegative && (o.NegativeTTL == "" || p.TTL[http.StatusNotFound] == 0) {
		c.failf("negative_ttl", "force needs a lifetime; write `negative_ttl 1m force`")
	}
	flags := map[string]*bool{"Cache-Control": &p.IgnoreCacheControl, "Expires": &p.IgnoreExpires, "Set-Cookie": &p.IgnoreSetCookie}
	for _, pattern := range sinceOff(o.IgnoreHeaders) {
		matched := false
		for name, flag := range flags {
			if names.NewSet(strings.ToLower(pattern)).Has(strings.ToLower(name)) {
				*flag, matched = true, true
			}
		}
		if !matched {
			c.oneOf("ignore_headers", pattern, slices.Sorted(maps.Keys(flags))...)
		}
	}
	return p
}

// lifetimes tabulates the configured lifetimes, the least specific first.
func (o *Options) lifetimes(c *checker) map[int]time.Duration {
	table := map[int]time.Duration{}
	set := func(d time.Duration, statuses ...int) {
		for _, status := range statuses {
			table[status] = d
		}
	}
	ttl := c.period("ttl", o.TTL, 0)
	exact, classes := map[int]time.Duration{}, map[int]time.Duration{}
	for status, value := range o.StatusTTL {
		digits, isClass := strings.CutSuffix(strings.ToLower(status), "xx")
		switch n, _ := strconv.Atoi(digits); {
		case isClass && n >= 2 && n <= 5:
			for i := range 100 {
				classes[n*100+i] = c.period("ttl", value, 0)
			}
		case !isClass && n >= 200 && rules.NeverStored(n):
			c.failf("ttl", "a %d is never stored; leave it out", n)
		case !isClass && n >= 200 && n <= 599:
			exact[n] = c.period("ttl", value, 0)
		default:
			c.failf("ttl", "%q is not a status; write statuses such as 302 or classes such as 3xx, then one duration", status)
		}
	}
	if ttl > 0 || len(o.StatusTTL) > 0 {
		set(min(time.Minute, cmp.Or(exact[200], ttl, classes[200], time.Minute)), 404, 410)
	}
	delete(classes, 499) // how reverse_proxy says that a request was cancelled
	maps.Copy(table, classes)
	if o.TTL != "" {
		set(ttl, 200)
		for _, redirect := range []int{301, 308} {
			if _, named := classes[redirect]; !named {
				set(ttl, redirect)
			}
		}
	}
	if o.NegativeTTL != "" {
		set(c.duration("negative_ttl", o.NegativeTTL, 0, "off", 0), 404, 410)
	}
	maps.Copy(table, exact)
	return table
}

func (c *checker) jitter(v Value) Jitter {
	percent, isShare := strings.CutSuffix(string(cmp.Or(v, "10%")), "%")
	if isShare {
		return Jitter{Share: c.number("jitter percentage", Value(percent), -1, 0, 100) / 100}
	}
	return Jitter{Fixed: c.duration("jitter", v, 0, "off", 0)}
}

func (c *checker) conditions(list []string) (set rules.Condition) {
	if slices.Equal(list, []string{"off"}) {
		return 0
	}
	for _, name := range list {
		i := slices.Index(rules.ConditionNames, name)
		if i < 0 {
			c.oneOf("use_stale", name, append(slices.Clip(rules.ConditionNames), "off (alone)")...)
			continue
		}
		set |= 1 << i
	}
	return set
}

func (c *checker) codings(list []string) (codings []coding.Coding) {
	if slices.Equal(list, []string{"off"}) {
		return nil
	}
	for _, name := range list {
		parsed, _ := coding.Parse(name)
		if parsed == coding.Identity {
			c.oneOf("compress", name, "br", "zstd", "gzip", "off (alone)")
		}
		codings = append(codings, parsed)
	}
	return codings
}

// handlers takes the names or module ids of HTTP handlers in this build.
func (c *checker) handlers(list []string) names.Set {
	for _, name := range list {
		var built []string
		found, set := false, names.NewSet(name)
		for _, module := range caddy.GetModules("http.handlers") {
			built = append(built, module.ID.Name())
			found = found || set.Has(module.ID.Name()) || set.Has(string(module.ID))
		}
		if !found {
			c.failf("trust", "this build has no handler %q;%s `caddy list-modules` shows them under http.handlers", name, didYouMean(name, built))
		}
	}
	return names.NewSet(list...)
}
