package fetch

import (
	"errors"
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// The errors with which a fetch ends by itself.
var (
	// ErrAborted means that a handler gave up on the response, as reverse_proxy
	// does when the upstream's body breaks off.
	ErrAborted = errors.New("the response was aborted")
	// ErrStalled means that the origin sent nothing for fetch_timeout.
	ErrStalled = errors.New("no progress from the origin within fetch_timeout")

	errUnwanted = errors.New("nobody needs the fetch any more")
)

// Action is what a response does to the store.
type Action uint8

// The actions.
const (
	KeepOld Action = iota // nothing changes
	Put                   // it is stored
	Mark                  // a hit-for-miss entry takes the stale entry's place
	DropOld               // the stale entry is removed
)

// Scope says which of a fetch's clients may have its response, and what the
// others do.
type Scope uint8

// The scopes. A fetch's owner is the client whose request it sent.
const (
	OwnerOnly  Scope = iota // each waiter goes to the origin by itself
	Everyone                // if they select the same variant
	NextTries               // it may have been the owner's bad luck, so the waiters start over
	RetryOnce               // one waiter fetches again; if that fails too, the rest get only its status
	StatusOnly              // the waiters get the status at once
	Refused                 // the origin limit shed the fetch
	HitForMiss              // there is no response; all go to the origin by themselves
	LookAgain               // there is no response; all start over
)

// Decision is all that follows from one response.
type Decision struct {
	Store   Action
	Share   Scope
	Failure rules.Condition // if not 0, the occasion on which a stale page may stand in
	Reason  outcome.Reason  // only for reporting
}

// Response is what a fetch has for its clients: an entry, a body that is still
// arriving, or neither.
type Response struct {
	Decision
	Meta      store.Meta
	OwnHeader store.Header // Meta.Header with what only the owner may get
	Length    int64        // as declared, or -1
	Err       error        // what the handlers returned in place of a response

	Entry *store.Entry
	Body  *spool.Body
	// Run takes the body if Entry is the head of a sliced one. Pin keeps its start
	// for the clients, and the fetch closes it.
	Run *slice.Run
	Pin *slice.Pin

	// Unproven means that only the whole body can show whether others may have it.
	Unproven bool

	Revalidated bool // the origin answered 304, and Entry has the stale entry's body
	Adopted     bool // another fetch, perhaps on another node, had stored Entry
}

// Stored reports whether this fetch is known to have stored the response.
func (r *Response) Stored() bool { return r.Store == Put && r.Entry != nil }

// Decline records why a response that was to be stored is not.
func (r *Response) Decline(action Action, reason outcome.Reason) {
	if r.Store == Put {
		r.Store, r.Reason = action, reason
	}
	if r.Unproven {
		r.Withhold()
	}
}

// Withhold keeps a response from the clients that it was not fetched for.
func (r *Response) Withhold() {
	if r.Share == Everyone {
		r.Share = OwnerOnly
	}
}

// Interim is a 1xx response.
type Interim struct {
	Status int
	Header store.Header
}

// Judge applies the rules of caching to one request's response.
type Judge interface {
	// Head judges a status and header. err is set if the handlers returned an
	// error in their place. After a 304, the result has the renewed entry.
	Head(status int, header http.Header, err error) Response
	// Body returns r with an entry for the whole body, or with another decision.
	// With compress set, the entry may hold the body in the owner's coding.
	Body(r Response, body []byte, compress bool) Response
	// Outgrown is told that a body of unknown length is over max_object_size, after
	// size bytes. It sets r.Entry, r.Run and r.Pin if the body can be kept in slices.
	Outgrown(r *Response, size int64)
	// Streamed completes the header of a response whose body is still arriving.
	Streamed(r *Response)
	// Interim returns what the handlers have added to a 1xx response's header.
	Interim(header http.Header) store.Header
	// HitForMiss makes the entry that lets requests skip the lock.
	HitForMiss(reason outcome.Reason) *store.Entry
}

// Unhandled is the status when no handler answered. Caddy's empty 200 is not a page.
const Unhandled = 0

func failure(status int, d Decision, err error) Response {
	return Response{Decision: d, Meta: store.Meta{Status: status}, Err: err}
}

func broken() Response {
	return failure(http.StatusBadGateway, Decision{Share: RetryOnce, Failure: rules.Error, Reason: outcome.Incomplete}, ErrAborted)
}

func stalled() Response {
	return failure(http.StatusGatewayTimeout, Decision{Share: StatusOnly, Failure: rules.Timeout, Reason: outcome.OriginError}, ErrStalled)
}

// crowdedOut is no timeout, so the page's next refresh needs no slot.
func crowdedOut() Response {
	return Response{Decision: Decision{Share: LookAgain, Failure: rules.Error, Reason: outcome.OriginError}}
}

func unwanted(reason outcome.Reason) Response {
	return Response{Decision: Decision{Share: LookAgain, Reason: reason}}
}
