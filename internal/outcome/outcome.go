// Package outcome names what the cache did with a request, and why. The same
// values feed the Cache-Status header, the access log, the metrics and the docs.
package outcome

import (
	"strconv"
	"time"
)

// Status is what the cache did, in nginx's words.
type Status uint8

// The statuses.
const (
	Hit Status = iota
	Miss
	Bypass
	Expired
	Stale
	Updating
	Revalidated
	Rejected
	StatusCount
)

var statusNames = [StatusCount]string{
	"HIT", "MISS", "BYPASS", "EXPIRED", "STALE", "UPDATING", "REVALIDATED", "REJECTED",
}

func (s Status) String() string { return statusNames[s] }

// Forward is RFC 9211's reason for a request to go on towards the origin.
type Forward string

// The values of Cache-Status's fwd parameter.
const (
	ForwardBypass   Forward = "bypass"
	ForwardMethod   Forward = "method"
	ForwardURIMiss  Forward = "uri-miss"
	ForwardVaryMiss Forward = "vary-miss"
	ForwardStale    Forward = "stale"
	ForwardPartial  Forward = "partial"
	ForwardRequest  Forward = "request"
)

// Name is this cache's name in Cache-Status.
const Name = "Breakwater"

// Outcome is everything that a response says about the cache.
type Outcome struct {
	Status        Status
	Reason        Reason
	Forward       Forward // empty when the request stopped at the cache
	ForwardStatus int     // the origin's status, where the client gets another
	Stored        bool
	Collapsed     bool
	HasTTL        bool
	TTL           time.Duration
}

// Append adds the outcome's Cache-Status member to b.
func (o *Outcome) Append(b []byte) []byte {
	b = append(b, Name...)
	if o.Forward != "" {
		b = append(append(b, "; fwd="...), o.Forward...)
	} else if o.HasTTL {
		b = append(b, "; hit"...)
	}
	if o.ForwardStatus != 0 {
		b = strconv.AppendInt(append(b, "; fwd-status="...), int64(o.ForwardStatus), 10)
	}
	if o.HasTTL {
		b = strconv.AppendInt(append(b, "; ttl="...), WholeSeconds(o.TTL), 10)
	}
	if o.Stored {
		b = append(b, "; stored"...)
	}
	if o.Collapsed {
		b = append(b, "; collapsed"...)
	}
	if o.Reason != None {
		b = append(append(b, "; detail="...), o.Reason.String()...)
	}
	return b
}

// WholeSeconds rounds away from zero, so that the sign tells fresh from stale
// and Age plus ttl is the lifetime.
func WholeSeconds(d time.Duration) int64 {
	if d < 0 {
		return -WholeSeconds(-d)
	}
	return int64((d + time.Second - 1) / time.Second)
}
