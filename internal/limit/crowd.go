package limit

import (
	"math"
	"time"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

const (
	halfLife = 3 * time.Second

	// A request's weight is the sum of its client's, shape's and site's shares of
	// the recent requests, each from 0 to 1, and of these.
	strangerWeight   = 0.15 // its client has had no good answer yet
	absentWeight     = 0.15 // its URL is not known to exist, and its shape gives only 404s
	backgroundWeight = 0.3  // nobody waits for it

	// fewRequests keeps the first requests to be counted from having large shares.
	fewRequests = 10
)

// tally is a count that halves every halfLife.
type tally struct {
	count float64
	at    time.Duration
}

func (t *tally) get(now time.Duration) float64 {
	if now > t.at {
		t.count, t.at = t.count*math.Exp2(float64(t.at-now)/float64(halfLife)), now
	}
	return t.count
}

func (t *tally) add(now time.Duration) { t.count = t.get(now) + 1 }

func (t *tally) perSecond(now time.Duration) float64 {
	return t.get(now) * math.Ln2 / halfLife.Seconds()
}

// crowd counts who is asking for what, while requests have to wait.
type crowd struct {
	all     tally
	clients traffic.Recent[traffic.Client, *tally]
	shapes  traffic.Recent[*shape, *tally]
	sites   traffic.Recent[string, *tally]
}

func newCrowd() *crowd {
	c := &crowd{}
	c.clients.Size, c.shapes.Size, c.sites.Size = 4096, 1024, 1024
	return c
}

// standing is the groups that a request belongs to.
type standing struct {
	client, shape, site *tally
	handicap            float64
	wanted              bool // clients have been seen waiting on it, so 0 means that they have left
}

func (c *crowd) count(p *Permit, h *history, now time.Duration) standing {
	c.all.add(now)
	return standing{
		client:   countIn(&c.clients, p.From.Client(), now),
		shape:    countIn(&c.shapes, h.group(p.shape), now),
		site:     countIn(&c.sites, p.Site, now),
		handicap: h.handicap(p),
	}
}

func countIn[K comparable](tallies *traffic.Recent[K, *tally], key K, now time.Duration) *tally {
	t, ok := tallies.Get(key)
	if !ok {
		t = &tally{}
		tallies.Put(key, t)
	}
	t.add(now)
	return t
}

// weigh says how immodest a queued request is. The shares are added, so that one
// which all requests have in common, such as a proxy's address, hides no other.
func (c *crowd) weigh(p *Permit, now time.Duration) float64 {
	s, all := &p.waiting.standing, c.all.get(now)+fewRequests
	weight := (s.client.get(now)+s.shape.get(now))/all + s.handicap
	var waiters int32
	if p.Waiters != nil {
		waiters = p.Waiters.Load()
	}
	s.wanted = s.wanted || waiters > 0
	if waiters <= 0 && (p.Background || s.wanted) {
		weight += backgroundWeight
	}
	return weight/float64(max(waiters, 1)) + s.site.get(now)/all
}
