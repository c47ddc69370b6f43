package admin

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Finding is the answer to one question. A gap has a fix. So has a suggestion,
// which is no gap.
type Finding struct {
	Topic      string `json:"topic"`
	OK         bool   `json:"ok"`
	Suggestion bool   `json:"suggestion,omitempty"`
	Detail     string `json:"detail"`
	Fix        string `json:"fix,omitempty"`
}

func fine(topic, format string, args ...any) Finding {
	return Finding{Topic: topic, OK: true, Detail: sentence(format, args...)}
}

func gap(topic, fix, format string, args ...any) Finding {
	return Finding{Topic: topic, Detail: sentence(format, args...), Fix: fix}
}

// sentence is Sprintf without a copy of a fixed text for each of thousands of sites.
func sentence(format string, args ...any) string {
	if len(args) == 0 {
		return format
	}
	return fmt.Sprintf(format, args...)
}

// checker answers the questions for one block after another. What blocks share, it asks once.
type checker struct {
	stores  []Store
	disks   map[int][]Finding
	servers map[*caddyhttp.Server][]Finding
}

func (c *checker) check(b *Block) []Finding {
	if _, asked := c.disks[b.Store]; !asked {
		c.disks[b.Store] = checkDisk(c.stores[b.Store].Disk)
	}
	if _, asked := c.servers[b.Server]; !asked {
		c.servers[b.Server] = checkListeners(b.Server)
	}
	s := b.Settings
	return slices.Concat(
		[]Finding{checkLifetime(s), checkJitter(s), checkNegative(s)}, checkFilters(b.Filters), []Finding{checkLock(s), checkStale(s)},
		checkRedis(s, c.stores[b.Store]), c.disks[b.Store], []Finding{checkCap(s)}, checkGuards(b), []Finding{checkCookies(b)}, checkHeaders(b),
		checkKey(b), c.servers[b.Server],
	)
}

// checkListeners suggests batch_writes to a server without it.
func checkListeners(server *caddyhttp.Server) []Finding {
	module, err := caddy.GetModule("caddy.listeners.batch_writes")
	// Caddy forgets the wrappers' JSON once it has loaded them, and exports no other view.
	wrappers := reflect.ValueOf(server).Elem().FieldByName("listenerWrappers")
	if err != nil || wrappers.Kind() != reflect.Slice {
		return nil
	}
	for i := range wrappers.Len() {
		if wrappers.Index(i).Elem().Type() == reflect.TypeOf(module.New()) {
			return nil
		}
	}
	return []Finding{{
		Topic: "writes", OK: true, Suggestion: true,
		Detail: "The `batch_writes` listener wrapper would send hits with fewer system calls. It goes in the global options, before `tls`.",
		Fix:    "servers {\n\tlistener_wrappers {\n\t\tbatch_writes\n\t\ttls\n\t}\n}",
	}}
}

func checkLifetime(s *config.Settings) Finding {
	if ttl := s.Policy.TTL[http.StatusOK]; ttl > 0 {
		return fine("lifetime", "Pages that the origin does not date are kept for %v.", ttl)
	}
	return gap("lifetime", "ttl 1m", "Pages that the origin does not date are not cached.")
}

func checkJitter(s *config.Settings) Finding {
	if s.Jitter == (config.Jitter{}) {
		return gap("jitter", "jitter 10%", "Pages stored together expire together.")
	}
	if !s.EarlyRefresh {
		return gap("jitter", "early_refresh on", "Lifetimes that the origin sets are not spread out.")
	}
	return fine("jitter", "Lifetimes are spread out, and hot pages refresh before they expire.")
}

func checkNegative(s *config.Settings) Finding {
	if ttl := s.Policy.TTL[http.StatusNotFound]; ttl > 0 {
		return fine("negative cache", "A 404 is remembered for %v.", ttl)
	}
	return gap("negative cache", "negative_ttl 1m", "Each request for the same missing page reaches the origin.")
}

func checkLock(s *config.Settings) Finding {
	switch {
	case !s.Lock:
		return gap("lock", "lock on", "Everybody who asks for a cold page fetches it.")
	case s.LockTimeout <= s.LockAge:
		return gap("lock", fmt.Sprintf("lock_timeout %v", 3*s.LockAge), "Waiters give up before a second fetch can take over.")
	}
	return fine("lock", "One fetch serves all who ask for a page at once.")
}

func checkStale(s *config.Settings) Finding {
	const topic = "stale"
	configured := &rules.Freshness{Source: rules.TTL, Remaining: time.Hour}
	switch {
	case s.Stale.MaxStale == 0:
		return gap(topic, "max_stale 10m", "Visitors wait while an expired page is refreshed.")
	case s.Stale.Window(configured, rules.Updating) == 0:
		return gap(topic, "use_stale updating error timeout invalid_header http_500 http_502 http_503 http_504", "Visitors wait while an expired page is refreshed.")
	case !s.Stale.Written && s.Policy.TTL[http.StatusOK] == 0:
		return gap(topic, "use_stale updating error timeout invalid_header", "Visitors wait for expired pages, unless the origin sends stale-while-revalidate.")
	case !s.BackgroundUpdate:
		return gap(topic, "background_update on", "The visitor who finds a page expired waits for its refresh.")
	}
	return fine(topic, "An expired page is served while it is refreshed.")
}

func checkRedis(s *config.Settings, st Store) []Finding {
	if st.Redis == nil {
		return nil
	}
	var findings []Finding
	if health := st.Redis.Health(); !health.Up {
		findings = append(findings, gap("redis", "see Caddy's log", "%s is unavailable: %s.", health.Address, health.Cause))
	}
	if s.Store.Redis.Replicated() {
		return append(findings, fine("redis", "Redis can fail over."))
	}
	return append(findings, gap("redis", "store redis redis+sentinel://sentinel1:26379?master_name=cache&addr=sentinel2:26379",
		"Redis is a single point of failure: without it nodes serve on, but each fetches for itself."))
}

// laxCap is a degraded_concurrency that few origins would survive.
const laxCap = 256

func checkCap(s *config.Settings) Finding {
	const topic = "origin cap"
	switch shared := s.Store.Redis.URL != ""; {
	case s.OriginConcurrency > 0:
		return fine(topic, "At most %d fetches run at once.", s.OriginConcurrency)
	case shared && s.DegradedConcurrency > laxCap:
		return gap(topic, "degraded_concurrency 32", "When Redis fails, each node may run %d fetches at once.", s.DegradedConcurrency)
	case s.AdaptiveLimit:
		return fine(topic, "When the origin slows down under load, requests queue here, and modest clients go first.")
	}
	return gap(topic, "origin_concurrency auto", "After a restart or in a flood, any number of different requests reach the origin at once.")
}

func checkGuards(b *Block) (findings []Finding) {
	for _, g := range b.Guards {
		if !g.Harmless {
			findings = append(findings, gap("guarded", "cache (inside that block, after the guard)", "Not cached: %s, because %s.", g.Route, g.Why))
		}
	}
	if findings == nil {
		return []Finding{fine("guarded", "No route after the cache keeps a page uncached.")}
	}
	return findings
}

// checkCookies names only cookies whose visitors were seen to get the anonymous page.
func checkCookies(b *Block) Finding {
	var described, names []string
	for _, cookie := range b.Cookies.Harmless(5) {
		described = append(described, fmt.Sprintf("%q (%d)", cookie.Name, cookie.Same))
		names = append(names, cookie.Name)
	}
	if names == nil {
		return fine("cookies", "No cookie that could be ignored has kept a request uncached.")
	}
	return gap("cookies", "ignore_cookies "+strings.Join(names, " "),
		"These cookies kept requests uncached, yet each response that was compared matched the anonymous page: %s.", strings.Join(described, ", "))
}

func checkHeaders(b *Block) (findings []Finding) {
	for _, name := range b.Churn.Churning() {
		if advice.MayIgnore(name) {
			findings = append(findings, gap("headers", "ignore_request_headers "+name+"  # if it does not change the page",
				"%s differs in nearly every request that has it, so those get no hits.", name))
		} else {
			findings = append(findings, fine("headers", "%q differs in nearly every request. It may say who is asking, so each value has its own entries.", name))
		}
	}
	return findings
}

func checkKey(b *Block) (findings []Finding) {
	if len(b.Forwarded) > 0 {
		findings = append(findings, fine("signatures",
			"A hit checks no signature: anybody who knows the path gets the stored response, whatever %s may say.", strings.Join(b.Forwarded, ", ")))
	}
	for _, name := range b.Keys.Headers {
		if b.Keys.Credentials == keys.Private && b.Keys.IsCredential(http.CanonicalHeaderKey(name)) {
			findings = append(findings, gap("credentials", "credentials per_user", "`key_headers` names %s, but requests with that credential are not cached.", name))
		}
	}
	return findings
}
