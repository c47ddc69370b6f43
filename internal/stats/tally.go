package stats

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// Figure is a count that a Tally keeps beside its outcomes and reasons.
type Figure uint8

// The figures.
const (
	Collapsed      Figure = iota // responses from another client's fetch
	CollapsedHits                // those of them that are a HIT
	NegativeHits                 // other hits, on a stored error
	StaleAtOnce                  // stale pages that were sent without asking the origin first
	Shed                         // requests that were refused a turn at the origin
	OriginRequests               // all that was sent to the origin
	Fetches                      // those that did not pass the cache
	EarlyRefreshes               // those that a hit began
	StaleRefreshes               // those that a stale page began
	OriginErrors
	Answers      // origin requests that have ended with a status
	AnswerMicros // the time that those took
	figureCount
)

// Tally counts the traffic of a cache block, a site, an origin or the whole node.
type Tally struct {
	outcomes [outcome.StatusCount]Adder
	reasons  [outcome.ReasonCount]atomic.Uint64
	figures  [figureCount]atomic.Uint64
	latency  latencies
	// unanswered is how many origin requests in a row have found the origin unavailable.
	unanswered atomic.Uint32
}

// Count records one response. negative is set if it is a stored error.
func (t *Tally) Count(o *outcome.Outcome, negative bool) {
	t.outcomes[o.Status].Add(1)
	if o.Reason != outcome.None {
		t.reasons[o.Reason].Add(1)
	}
	switch {
	case o.Collapsed:
		t.Add(Collapsed)
		if o.Status == outcome.Hit {
			t.Add(CollapsedHits)
		}
	case o.Status == outcome.Hit && negative:
		t.Add(NegativeHits)
	case o.Status == outcome.Rejected && o.Reason == outcome.Overloaded:
		t.Add(Shed)
	case o.Status == outcome.Updating, o.Status == outcome.Stale && (o.Forward == "" || o.Reason == outcome.Overloaded):
		t.Add(StaleAtOnce)
	}
}

// Add adds one to a figure.
func (t *Tally) Add(f Figure) { t.figures[f].Add(1) }

// Answered records the end of an origin request.
func (t *Tally) Answered(status int, failed bool, took time.Duration, now time.Time) {
	t.Add(Answers)
	t.figures[AnswerMicros].Add(uint64(took.Microseconds()))
	t.latency.add(took, now)
	if failed {
		t.Add(OriginErrors)
	}
	if status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout {
		t.unanswered.Add(1)
	} else if t.unanswered.Load() != 0 {
		t.unanswered.Store(0)
	}
}

// downAfter is how many requests in a row must fail before an origin counts as down.
const downAfter = 3

// Down reports whether the latest origin requests all got no answer, or 502, 503 or 504.
func (t *Tally) Down() bool { return t.unanswered.Load() >= downAfter }

// Figure returns one figure.
func (t *Tally) Figure(f Figure) uint64 { return t.figures[f].Load() }

// Outcome returns the number of responses with a status.
func (t *Tally) Outcome(s outcome.Status) uint64 { return t.outcomes[s].Load() }

// Reason returns the number of responses with a reason.
func (t *Tally) Reason(r outcome.Reason) uint64 { return t.reasons[r].Load() }

// Requests returns the number of responses.
func (t *Tally) Requests() (n uint64) {
	for s := range outcome.StatusCount {
		n += t.Outcome(s)
	}
	return n
}

// Latency returns nil until the origin has answered.
func (t *Tally) Latency() *Latency { return t.latency.summary() }

// absorb adds another tally's counts.
func (t *Tally) absorb(other *Tally) {
	for s := range outcome.StatusCount {
		t.outcomes[s].Add(other.Outcome(s))
	}
	for r := range outcome.ReasonCount {
		t.reasons[r].Add(other.Reason(r))
	}
	for f := range figureCount {
		t.figures[f].Add(other.Figure(f))
	}
}
