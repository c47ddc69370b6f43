package breakwater

import (
	"cmp"
	"maps"
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/admit"
	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/cohort"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/relay"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// maxSmallUpload is the size of the largest request body whose upload takes no
// time worth counting.
const maxSmallUpload = 64 << 10

// forwarding is a request that goes to the origin as it was sent, on its own
// goroutine, and ends when its client leaves. Its response is never stored,
// unless it is a seek. It implements relay.Watcher.
type forwarding struct {
	q      *request
	writer relay.Writer
	turn   turn

	exchange   *admit.Exchange // nil if the response can say nothing about an entry
	expected   *store.Entry    // in its place: a hit-for-miss entry that the response will probably confirm
	fill       *sharedRequest  // set for a probe
	seek       *seek           // set for a probe whose response others could share
	afterWrite func(status int)
	user       []userEntries // what a 401 drops
	sample     *advice.Sample
	status     int
	standIn    *store.Entry // the page that the client gets in place of a failure
}

func (q *request) forward() state {
	fw := q.newForwarding()
	defer fw.turn.Release()
	defer fw.turn.probe.giveBack()
	cohort.Step()
	if err := fw.turn.take(q.r.Context()); err != nil {
		return fw.shed()
	}
	if fw.fill != nil {
		fw.fill.fetch.Touch()
		fw.seek = q.newSeek(fw.fill)
		defer fw.seek.end()
	}
	if fw.exchange != nil {
		fw.exchange.Send(q.r)
	}
	if fw.afterWrite != nil {
		q.sendWrite()
	}
	q.forwardedOnce = true
	relayed, err := fw.writer.Serve(q.w, q.r, q.watchEdits(), fw)
	if !relayed {
		return fw.useStandIn(outcome.OriginError)
	}
	if fw.sample != nil && err == nil {
		q.h.cookies.Record(fw.sample, fw.status)
	}
	q.err = err
	return done
}

func (q *request) newForwarding() *forwarding {
	w, fw := &q.waiting, &forwarding{q: q, turn: q.turnFor(q.r, q.sent.Method)}
	fw.turn.permit.Upload = q.r.ContentLength > maxSmallUpload || q.r.ContentLength < 0 && !isRead(q.r.Method)
	fw.turn.probe, q.probe = q.probe, nil
	if !w.probing {
		w.leave()
	}
	switch {
	case w.probing:
		reserved := w.seat.Own
		fw.fill = q.share(reserved, inBackground)
		fw.exchange, fw.turn.permit.Waiters, fw.turn.permit.Spare = fw.fill.exchange, reserved.Waiters(), reserved.IsTakeover()
		w.seat.Leave() // it waits for nothing, though others wait for it
	case q.access == passed:
		fw.afterWrite = q.watchWrite()
	case q.access == shared && admit.IsConfirmed(q.entry, q.arrived):
		fw.expected = q.entry
	case q.access != private:
		fw.exchange = q.begin()
	}
	if fw.afterWrite == nil {
		fw.user = q.userEntries()
	}
	if q.access == assetsOnly {
		fw.sample = q.sampleCookies()
	}
	// Entity tags that the cache made for other codings mean nothing to the origin.
	if q.visitor.Conditional || q.visitor.Precondition {
		for _, name := range [...]string{"If-Match", "If-None-Match"} {
			for i, tags := range q.r.Header[name] {
				q.r.Header[name][i] = rules.OriginTags(tags)
			}
		}
	}
	return fw
}

// shed answers a request that did not get its turn.
func (fw *forwarding) shed() state {
	q := fw.q
	if q.r.Context().Err() != nil {
		return q.clientGone()
	}
	if fw.exchange != nil {
		fw.standIn = q.standIn(whenShed, fw.exchange.Selects)
	}
	if fw.standIn != nil {
		return fw.useStandIn(outcome.Overloaded)
	}
	if fw.fill != nil && q.access == shared {
		fw.fill.fetch.Drop(fetch.Response{Decision: fetch.Decision{Share: fetch.Refused, Reason: outcome.Overloaded}})
	}
	return q.refuse(http.StatusServiceUnavailable, outcome.Overloaded)
}

func (fw *forwarding) useStandIn(reason outcome.Reason) state {
	q := fw.q
	clear(q.w.Header())
	maps.Copy(q.w.Header(), fw.exchange.HeaderBeforeCache().Clone())
	q.stale = fw.standIn
	return q.useStale(outcome.Outcome{Status: outcome.Stale, Forward: outcome.ForwardStale, ForwardStatus: fw.status, Reason: reason})
}

// Head implements relay.Watcher.
func (fw *forwarding) Head(status int, err error) (relay bool) {
	q := fw.q
	if err != nil {
		status = admit.StatusOf(err)
	} else {
		fw.status = status
	}
	if status == rules.StatusClientGone {
		fw.turn.Abandon()
	} else {
		fw.turn.Answered(status, err)
	}
	fw.turn.Release() // from here the client sets the pace
	if fw.afterWrite != nil {
		fw.afterWrite(status)
	} else if status == http.StatusUnauthorized {
		dropUsers(fw.user...)
	}
	out := q.forwarded()
	defer fw.turn.relayed(&out, q.w.Header())
	if fw.expected != nil {
		out.Reason = fw.confirm(status)
	} else if fw.exchange != nil {
		failure := admit.FailureOf(status, err)
		reason := fw.learn(status, failure)
		out.Reason = cmp.Or(out.Reason, reason)
		if failure != 0 {
			fw.standIn = q.standIn(failure, fw.exchange.Selects)
		}
	}
	if fw.standIn != nil {
		return false
	}
	if fw.seek != nil && fw.seek.stored {
		out.Reason, out.Stored = outcome.None, true
	}
	if fw.sample != nil {
		fw.sample.Coding, fw.writer.Copy = q.w.Header().Get("Content-Encoding"), fw.sample
	}
	if !q.reportedByInnerCache() {
		q.hideCacheFields()
		q.announce(&out)
	}
	return true
}

func (q *request) reportedByInnerCache() (reported bool) {
	if q.h.plan.BeforeCache {
		_, reported = q.repl.Get(statusPlaceholder)
	}
	return reported
}

// confirm is learn for a URL that has been private again and again. If this response
// is not, the next request takes the lock, and its response is judged.
func (fw *forwarding) confirm(status int) outcome.Reason {
	q := fw.q
	switch {
	case rules.IsOriginError(status):
		return outcome.OriginError
	case admit.Confirms(q.w.Header(), fw.expected, q.arrived):
		return fw.expected.Reason
	case status == http.StatusOK && q.r.Method != http.MethodHead:
		q.h.cache.Delete(fw.expected)
	}
	return outcome.HitForMiss
}

// learn acts on what a response shows about its URL, and returns why it is not stored.
func (fw *forwarding) learn(status int, failure rules.Condition) outcome.Reason {
	q := fw.q
	if q.access == assetsOnly && fw.fill == nil && !rules.IsAsset(rules.MediaType(q.w.Header())) {
		return outcome.Credentials
	}
	if fw.fill == nil && q.access == shared && admit.Confirms(q.w.Header(), q.entry, q.arrived) {
		q.entry.Hits.Add(1)
		return q.entry.Reason
	}
	sign := fw.exchange.Sign(status, q.w.Header())
	switch {
	case q.r.Method == http.MethodHead: // some origins treat it differently
	case q.access == assetsOnly:
		fw.learnOfAsset(sign)
	case fw.fill != nil:
		fw.endProbe(sign, status, failure)
	case q.entry != nil && q.entry.Kind == store.HitForMiss && sign.Conclusive:
		fw.reviewHitForMiss(q.entry, sign)
		return cmp.Or(sign.Reason, outcome.HitForMiss)
	}
	return cmp.Or(sign.Reason, outcome.AsSent)
}

// endProbe fills the entry if the probe's response looks shareable, and otherwise
// lets its waiters go.
func (fw *forwarding) endProbe(sign admit.Sign, status int, failure rules.Condition) {
	q := fw.q
	forWaiters := fetch.Response{Decision: fetch.Decision{Share: fetch.HitForMiss, Reason: sign.Reason}}
	switch {
	case sign.Storable && fw.startFill():
		return
	case sign.Storable, status == rules.StatusClientGone:
		forWaiters.Share = fetch.LookAgain
	case status >= http.StatusInternalServerError:
		forWaiters.Share, forWaiters.Failure, forWaiters.Meta.Status = fetch.RetryOnce, failure, status
	case sign.Conclusive && (!q.visitor.QueryDiffers || !rules.IsRedirect(status)):
		_ = q.h.cache.Put(fw.exchange.HitForMiss(sign.Reason)) // if that fails, something newer is stored
	}
	if sign.Reason == outcome.TooLarge && fw.fill.fetch.Waiters().Load() > 0 {
		fw.shareSeek() // what cannot be stored can still spare the waiters a round trip
	}
	fw.fill.fetch.Drop(forWaiters)
}

// startFill fills the entry, unless another request has begun to. A probe for a
// range of a large body needs no fetch, since its own response starts the entry.
func (fw *forwarding) startFill() bool {
	needed := fw.fill.fetch.EndProbe()
	if needed {
		fw.shareSeek()
	}
	if needed && fw.writer.Detour == nil {
		fw.fill.start()
	}
	return needed
}

func (fw *forwarding) shareSeek() {
	if fw.seek != nil && fw.status == http.StatusPartialContent {
		fw.writer.Detour = fw.seek.share()
	}
}

// learnOfAsset is endProbe for a visitor with cookies. Its response decides only
// whether an anonymous fetch is tried: nothing of it reaches anybody else.
func (fw *forwarding) learnOfAsset(sign admit.Sign) {
	q, now := fw.q, time.Now()
	assets := &q.h.app.runtime.assets
	if _, noted := assets.Noted(q.id, now); sign.Conclusive && (!noted || !sign.Asset) {
		assets.Note(q.id, sign.Asset, now)
	}
	if fw.fill != nil && (!sign.Asset || !fw.startFill()) {
		fw.fill.fetch.Drop(fetch.Response{Decision: fetch.Decision{Share: fetch.LookAgain}})
	}
}

// reviewHitForMiss removes the entry once responses can be shared again, and
// renews it while they cannot.
func (fw *forwarding) reviewHitForMiss(e *store.Entry, sign admit.Sign) {
	cache := fw.q.h.cache
	switch {
	case sign.Refutes(e):
		cache.Delete(e)
	case !sign.Storable && admit.DueForRenewal(e, time.Now()):
		_ = cache.Put(fw.exchange.HitForMiss(sign.Reason)) // if that fails, something newer is stored
	}
}

// hideCacheFields removes what the origin addressed to caches. A CDN in front
// still gets the fields that it purges by.
func (q *request) hideCacheFields() {
	header := q.w.Header()
	for name := range header {
		if name == "X-Accel-Expires" || !q.visitor.Surrogate && store.IsSurrogateField(name) {
			delete(header, name)
		}
	}
}
