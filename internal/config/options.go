// Package config defines the cache's options, their defaults and their checks.
package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Options is a cache block as written. Each field is the Caddyfile option of
// the same name. One that is left out is inherited from the site's outer cache
// or the global one, or else has its default. In a list of names, "off" drops
// all that came before it, the built-in names included.
type Options struct {
	// Starts from the settings for an application: wordpress, typecho, drupal, mediawiki or nextjs.
	Preset string `json:"preset,omitempty"`
	// Blocks with one name share entries. Default: derived from the site and route.
	Name string `json:"name,omitempty"`

	// Lifetime of a 200, 301 or 308 for which the origin states none.
	TTL Value `json:"ttl,omitempty"`
	// The same for other statuses or classes, such as "302" or "3xx".
	StatusTTL map[string]Value `json:"status_ttl,omitempty"`
	// Lifetime of a 404 or 410, or "off". Default: 1m, or ttl if shorter.
	NegativeTTL Value `json:"negative_ttl,omitempty"`
	// Makes negative_ttl override the origin's cache headers.
	ForceNegativeTTL bool `json:"force_negative_ttl,omitempty"`
	// Replaces ttl for a page that had hot_hits hits in its last life.
	HotTTL Value `json:"hot_ttl,omitempty"`
	// Default: 10.
	HotHits Value `json:"hot_hits,omitempty"`
	// The longest that a header may keep anything but an asset fresh. Default: off.
	MaxTTL Value `json:"max_ttl,omitempty"`
	// Random addition to configured lifetimes: a percentage, a duration or "off". Default: 10%.
	Jitter Value `json:"jitter,omitempty"`
	// Refreshes a page that is hit near the end of its life. Default: on.
	EarlyRefresh *bool `json:"early_refresh,omitempty"`
	// The longest lifetime to guess from Last-Modified. Default: off.
	Heuristic Value `json:"heuristic,omitempty"`
	// Response headers to disregard: Cache-Control, Expires, Set-Cookie.
	IgnoreHeaders []string `json:"ignore_headers,omitempty"`
	// Obeys the request's Cache-Control. Default: off.
	HonorClient *bool `json:"honor_client,omitempty"`

	// Lets one fetch serve all who ask for a page at once. Default: on.
	Lock *bool `json:"lock,omitempty"`
	// How long a fetch may stall before a waiter starts another. Default: 5s.
	LockAge Value `json:"lock_age,omitempty"`
	// How long a waiter waits for somebody else's fetch. Default: 15s.
	LockTimeout Value `json:"lock_timeout,omitempty"`
	// How long a fetch without a client may stall. Default: 60s.
	FetchTimeout Value `json:"fetch_timeout,omitempty"`

	// The conditions on which a stale page is served, or ["off"].
	UseStale []string `json:"use_stale,omitempty"`
	// Serves the stale page also to the request that starts its refresh. Default: on.
	BackgroundUpdate *bool `json:"background_update,omitempty"`
	// How long past expiry "updating" applies, or "forever". Default: 10m.
	MaxStale Value `json:"max_stale,omitempty"`
	// The same for the other conditions. Default: 24h.
	MaxStaleOnError Value `json:"max_stale_on_error,omitempty"`
	// How long an expired entry is kept unread. Default: 24h.
	Inactive Value `json:"inactive,omitempty"`

	// The most requests at the origin at once: "auto", a number or "unlimited". Default: auto.
	OriginConcurrency Value `json:"origin_concurrency,omitempty"`
	// The most at once while Redis is down, past lock_timeout, or in the background. Default: 32.
	DegradedConcurrency Value `json:"degraded_concurrency,omitempty"`
	// How long a fetch waits for its turn. Default: 10s.
	QueueTimeout Value `json:"queue_timeout,omitempty"`

	// Requests that match any of these are neither read from nor stored in the cache.
	Bypass caddyhttp.RawMatcherSets `json:"bypass,omitempty"`
	// Drops the bypass matchers that the block would inherit.
	BypassOff bool `json:"bypass_off,omitempty"`
	// Who shares responses that were fetched with credentials: "private" (nobody), "shared" or "per_user". Default: private.
	Credentials string `json:"credentials,omitempty"`
	// POSTs that match any of these only read, and are cached by their body.
	Post caddyhttp.RawMatcherSets `json:"post,omitempty"`
	// Requests that match any of these are GraphQL. Their queries are cached, by their body if POSTed.
	GraphQL caddyhttp.RawMatcherSets `json:"graphql,omitempty"`
	// Request headers that do not change the page, besides those that browsers and CDNs add.
	IgnoreRequestHeaders []string `json:"ignore_request_headers,omitempty"`
	// Cookies that do not change the page, besides common third-party ones. "consent" is those of consent banners.
	IgnoreCookies []string `json:"ignore_cookies,omitempty"`
	// Cookies that keep a request out of the cache.
	BypassCookies []string `json:"bypass_cookies,omitempty"`
	// Query parameters that do not change the page. "tracking" is the usual ones.
	IgnoreQuery []string `json:"ignore_query,omitempty"`
	// Query parameters that are left out of the key, but still sent to the origin: `forward` in ignore_query's block.
	ForwardQuery []string `json:"forward_query,omitempty"`
	// Treats queries that differ only in order as one. Default: off.
	SortQuery *bool `json:"sort_query,omitempty"`
	// Request headers to add to the key.
	KeyHeaders []string `json:"key_headers,omitempty"`
	// Cookies to add to the key.
	KeyCookies []string `json:"key_cookies,omitempty"`
	// Placeholders to add to the key.
	KeyExtra []string `json:"key_extra,omitempty"`
	// Handler modules that treat all visitors alike.
	Trust []string `json:"trust,omitempty"`

	// Encodings to offer, in order of preference, or ["off"]. Default: br, zstd, gzip.
	Compress []string `json:"compress,omitempty"`
	// Where entries are kept. Default: memory.
	Store *Store `json:"store,omitempty"`
	// A tier on disk, between memory and Redis. Default: none.
	Disk *Disk `json:"disk,omitempty"`
	// Size of the memory tier. Default: 256MB.
	MaxSize Value `json:"max_size,omitempty"`
	// The largest body to keep in memory or Redis. Default: 16MB.
	MaxObjectSize Value `json:"max_object_size,omitempty"`

	// Guards against requests for ids that do not exist. The first that matches applies.
	Bloom []Bloom `json:"bloom,omitempty"`
	// Purging over the site's own port, and on writes.
	Purge *Purge `json:"purge,omitempty"`
}

// Store says where entries are kept.
type Store struct {
	// "memory" or "redis".
	Type string `json:"type"`
	// The Redis URL. It may have {env.*} and {file.*} placeholders.
	URL string `json:"url,omitempty"`
	// Starts every Redis key. Default: "breakwater:".
	Prefix string `json:"prefix,omitempty"`
	// The deadline of a Redis call. Default: 100ms.
	Timeout Value `json:"timeout,omitempty"`
}

// Disk is a tier on disk.
type Disk struct {
	// Where its files go. It may have {env.*} placeholders. Default: Caddy's data directory.
	Directory string `json:"directory,omitempty"`
	// The most that it takes. It also leaves a tenth of the file system free. Default: 10GB.
	MaxSize Value `json:"max_size,omitempty"`
}

// Bloom is a Bloom guard.
type Bloom struct {
	// The requests to guard, by the URL that the client sent. Default: all.
	Match caddyhttp.RawMatcherSets `json:"match,omitempty"`
	// The placeholder that gives a request's id. Default: the path.
	ID string `json:"id,omitempty"`
	// Ids that do not match this regular expression are refused at once.
	Pattern string `json:"pattern,omitempty"`
	// Where to find the ids that exist.
	Sources []Source `json:"sources,omitempty"`
	// How many ids to size the filter for. Default: 1000000.
	Capacity Value `json:"capacity,omitempty"`
	// The share of absent ids that may pass. Default: 0.001.
	ErrorRate Value `json:"error_rate,omitempty"`
	// How often the sources are read. Default: 5m.
	Refresh Value `json:"refresh,omitempty"`
	// Misses a second that unknown ids may cause; 0 trusts the list outright. Default: 5.
	Probe Value `json:"probe,omitempty"`
	// The status of a refusal. Default: 429, or 404 where the id is sure not to exist.
	Reject Value `json:"reject,omitempty"`
}

// Source is a list of ids.
type Source struct {
	// "file", "url", "sitemap" or "redisbloom".
	Type string `json:"type"`
	// The path, URL or Redis key.
	Location string `json:"location"`
}

// Purge configures purging by requests to the site.
type Purge struct {
	// IP ranges that may purge.
	Allow []string `json:"allow,omitempty"`
	// A bearer token that may purge. It may have {env.*} and {file.*} placeholders.
	Token string `json:"token,omitempty"`
	// Also takes GET <path>/<url> as a purge.
	Path string `json:"path,omitempty"`
	// A write that matches any of these, and succeeds, purges the site.
	OnWrite caddyhttp.RawMatcherSets `json:"on_write,omitempty"`
	// A write also invalidates its Location with this regular expression's matches removed.
	TrimLocation string `json:"trim_location,omitempty"`
}

// Over returns o with what it leaves out taken from base. Lists of names and of
// matchers add up.
func (o Options) Over(base Options) Options {
	if o.NegativeTTL == "" {
		o.NegativeTTL, o.ForceNegativeTTL = base.NegativeTTL, base.ForceNegativeTTL
	}
	if o.BypassOff {
		base.Bypass = nil
	}
	if slices.Contains(o.IgnoreQuery, off) {
		base.ForwardQuery = nil
	}
	statusTTL := map[string]Value{}
	maps.Copy(statusTTL, base.StatusTTL)
	maps.Copy(statusTTL, o.StatusTTL)
	return Options{
		Preset:               cmp.Or(o.Preset, base.Preset),
		Name:                 cmp.Or(o.Name, base.Name),
		TTL:                  cmp.Or(o.TTL, base.TTL),
		StatusTTL:            statusTTL,
		NegativeTTL:          o.NegativeTTL,
		ForceNegativeTTL:     o.ForceNegativeTTL,
		HotTTL:               cmp.Or(o.HotTTL, base.HotTTL),
		HotHits:              cmp.Or(o.HotHits, base.HotHits),
		MaxTTL:               cmp.Or(o.MaxTTL, base.MaxTTL),
		Jitter:               cmp.Or(o.Jitter, base.Jitter),
		EarlyRefresh:         cmp.Or(o.EarlyRefresh, base.EarlyRefresh),
		Heuristic:            cmp.Or(o.Heuristic, base.Heuristic),
		IgnoreHeaders:        slices.Concat(base.IgnoreHeaders, o.IgnoreHeaders),
		HonorClient:          cmp.Or(o.HonorClient, base.HonorClient),
		Lock:                 cmp.Or(o.Lock, base.Lock),
		LockAge:              cmp.Or(o.LockAge, base.LockAge),
		LockTimeout:          cmp.Or(o.LockTimeout, base.LockTimeout),
		FetchTimeout:         cmp.Or(o.FetchTimeout, base.FetchTimeout),
		UseStale:             listOr(o.UseStale, base.UseStale),
		BackgroundUpdate:     cmp.Or(o.BackgroundUpdate, base.BackgroundUpdate),
		MaxStale:             cmp.Or(o.MaxStale, base.MaxStale),
		MaxStaleOnError:      cmp.Or(o.MaxStaleOnError, base.MaxStaleOnError),
		Inactive:             cmp.Or(o.Inactive, base.Inactive),
		OriginConcurrency:    cmp.Or(o.OriginConcurrency, base.OriginConcurrency),
		DegradedConcurrency:  cmp.Or(o.DegradedConcurrency, base.DegradedConcurrency),
		QueueTimeout:         cmp.Or(o.QueueTimeout, base.QueueTimeout),
		Bypass:               slices.Concat(base.Bypass, o.Bypass),
		BypassOff:            o.BypassOff || base.BypassOff,
		Credentials:          cmp.Or(o.Credentials, base.Credentials),
		Post:                 slices.Concat(base.Post, o.Post),
		GraphQL:              slices.Concat(base.GraphQL, o.GraphQL),
		IgnoreRequestHeaders: slices.Concat(base.IgnoreRequestHeaders, o.IgnoreRequestHeaders),
		IgnoreCookies:        slices.Concat(base.IgnoreCookies, o.IgnoreCookies),
		BypassCookies:        slices.Concat(base.BypassCookies, o.BypassCookies),
		IgnoreQuery:          slices.Concat(base.IgnoreQuery, o.IgnoreQuery),
		ForwardQuery:         slices.Concat(base.ForwardQuery, o.ForwardQuery),
		SortQuery:            cmp.Or(o.SortQuery, base.SortQuery),
		KeyHeaders:           slices.Concat(base.KeyHeaders, o.KeyHeaders),
		KeyCookies:           slices.Concat(base.KeyCookies, o.KeyCookies),
		KeyExtra:             slices.Concat(base.KeyExtra, o.KeyExtra),
		Trust:                slices.Concat(base.Trust, o.Trust),
		Compress:             listOr(o.Compress, base.Compress),
		Store:                cmp.Or(o.Store, base.Store),
		Disk:                 cmp.Or(o.Disk, base.Disk),
		MaxSize:              cmp.Or(o.MaxSize, base.MaxSize),
		MaxObjectSize:        cmp.Or(o.MaxObjectSize, base.MaxObjectSize),
		Bloom:                slices.Concat(o.Bloom, base.Bloom),
		Purge:                o.Purge.over(base.Purge),
	}
}

func (p *Purge) over(base *Purge) *Purge {
	if p == nil || base == nil {
		return cmp.Or(p, base)
	}
	return &Purge{
		Allow:        slices.Concat(base.Allow, p.Allow),
		Token:        cmp.Or(p.Token, base.Token),
		Path:         cmp.Or(p.Path, base.Path),
		OnWrite:      slices.Concat(base.OnWrite, p.OnWrite),
		TrimLocation: cmp.Or(p.TrimLocation, base.TrimLocation),
	}
}

func listOr(list, fallback []string) []string {
	if len(list) > 0 {
		return list
	}
	return fallback
}
