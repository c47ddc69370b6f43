package breakwater

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// account counts one request to the origin, and notes what it cost and why.
type account struct {
	runtime  *runtime
	counters *stats.Counters
	tallies  [4]*stats.Tally // of the block, the site, the node and the origin
	passed   bool            // the request passes the cache, so it does not count as a fetch
	probing  bool
	// old is the state of the page that the client may be given while this request runs.
	old oldPage
	// inner is set if a later cache may take the request. That one then counts it.
	inner *caddy.Replacer

	page  advice.Page
	cause advice.Cause // as far as the request shows it

	sent   time.Time
	ended  bool // the origin has answered, or the request was given up
	status int  // 0 if it was given up
	took   time.Duration
}

type oldPage uint8

const (
	noPage oldPage = iota
	freshPage
	stalePage
)

func (q *request) openAccount(origin *limit.Origin, method string) account {
	q.completeKey()
	rt, tallies := q.h.app.runtime, q.tallies()
	a := account{
		runtime: rt, counters: q.h.counters, tallies: [...]*stats.Tally{tallies[0], tallies[1], tallies[2], rt.figures.Origins.Of(origin)},
		passed: q.access == passed, probing: q.waiting.probing,
		page:  advice.Page{Method: q.sent.Method, Host: q.key.Host, URI: q.key.URI, Secure: q.key.Site.Secure, Credentialed: q.key.Credentialed},
		cause: q.cause(),
	}
	if a.page.Method == http.MethodHead { // its refresh is a GET
		a.page.Method = method
	}
	switch {
	case a.passed && q.h.plan.BeforeCache:
		a.inner = q.repl
	case q.stale == nil || a.probing:
	case q.stale.Remaining(q.now) > 0:
		a.old = freshPage
	default:
		a.old = stalePage
	}
	return a
}

// cause names what in the request sends it to the origin.
func (q *request) cause() advice.Cause {
	h, c := q.h, advice.Cause{Reason: q.reason}
	switch {
	case q.reason == outcome.Credentials && q.visitor.Identity == keys.HasPassword:
		c.AddCredentials(q.r.Header, h.keys.IsCredential)
	case q.reason == outcome.Credentials:
		c.Evidence = h.cookies
		c.AddUnknownCookies(h.keys.UnknownCookies(q.r.Header))
	case q.reason == outcome.BypassCookie:
		for _, cookie := range q.r.Cookies() {
			if h.keys.BypassCookies.Has(cookie.Name) {
				c.AddCookie(cookie.Name, cookie.Value)
			}
		}
	case q.access == shared && q.entry == nil:
		if len(q.visitor.Keyed) > 0 {
			c.Headers = slices.DeleteFunc(h.churn.Churning(), func(name string) bool { return !slices.Contains(q.visitor.Keyed, name) })
		}
		if len(c.Headers) > 0 {
			c.Kind = advice.HeaderDiffers
		} else if q.vary != "" {
			c.AddVariant(q.vary, q.variant(q.vary))
		} else if strings.Contains(q.key.URI, "?") {
			c.Kind, c.Headers = advice.QueryDiffers, nil
		}
	}
	return c
}

func (a *account) add(f stats.Figure) {
	for _, tally := range a.tallies {
		tally.Add(f)
	}
}

// send counts the request as it leaves for the origin.
func (a *account) send(inBackground bool) {
	a.sent = time.Now()
	if a.inner == nil {
		a.add(stats.OriginRequests)
	}
	if !a.passed {
		a.add(stats.Fetches)
	}
	if inBackground && a.old == freshPage {
		a.add(stats.EarlyRefreshes)
	} else if inBackground && a.old == stalePage {
		a.add(stats.StaleRefreshes)
	}
}

// end stops the clock, unless a later cache has taken the request.
func (a *account) end() {
	if a.inner != nil {
		if _, taken := a.inner.Get(statusPlaceholder); taken {
			return
		}
		a.add(stats.OriginRequests)
	}
	a.ended, a.took = true, time.Since(a.sent)
}

func (a *account) answered(status int) {
	a.end()
	if a.ended {
		a.countAnswer(status)
	}
}

func (a *account) countAnswer(status int) {
	a.status = status
	for _, tally := range a.tallies {
		tally.Answered(status, rules.IsOriginError(status), a.took, a.sent.Add(a.took))
	}
	if !a.passed {
		a.counters.FetchSeconds.Observe(a.took.Seconds())
	}
}

// settled is told how a fetch has ended.
func (a *account) settled(r *fetch.Response) {
	if a.ended && a.status == 0 && r.Failure == rules.Timeout {
		a.countAnswer(http.StatusGatewayTimeout)
	}
	switch stored := r.Stored() && r.Reason == outcome.None; {
	case stored && r.Share != fetch.Everyone && r.Meta.Freshness.Remaining <= 0:
		a.storedExpired(r.Meta.Header.Fields)
	case stored:
		a.stored()
	case r.Share != fetch.LookAgain:
		a.notStored(r.Reason, r.OwnHeader.Fields)
	}
}

// relayed is told what became of a forwarded request's response.
func (a *account) relayed(out *outcome.Outcome, header http.Header) {
	if out.Stored {
		a.stored()
	} else if !a.probing || out.Reason != outcome.AsSent { // a fetch follows such a probe
		a.notStored(out.Reason, func() http.Header { return header })
	}
}

func (a *account) stored() {
	a.runtime.notes.Set(a.page.Host, a.page.URI, outcome.None)
	uncached := &a.runtime.figures.Uncached
	uncached.Stored(a.page)
	if a.ended && a.cause.Kind != advice.NotStored {
		uncached.Add(a.page, a.cause, a.took, a.sent.Add(a.took))
	}
}

// storedExpired is for a response that the next request has to revalidate.
func (a *account) storedExpired(header func() http.Header) {
	a.runtime.notes.Set(a.page.Host, a.page.URI, outcome.None)
	if a.ended {
		cause := advice.Cause{Kind: advice.Revalidated, Reason: outcome.AlreadyStale}
		cause.AddResponse(header)
		a.runtime.figures.Uncached.Add(a.page, cause, a.took, a.sent.Add(a.took))
	}
}

func (a *account) notStored(reason outcome.Reason, header func() http.Header) {
	cause := a.cause
	switch {
	case !a.ended, !reason.Uncached(), reason == outcome.HitForMiss, reason == outcome.Purged, reason == outcome.Superseded:
		return // nothing was sent, or the next response can be stored
	case reason != cause.Reason:
		cause = advice.Cause{Reason: reason}
	}
	cause.Status = a.status
	cause.AddResponse(header)
	a.runtime.figures.Uncached.Add(a.page, cause, a.took, a.sent.Add(a.took))
}
