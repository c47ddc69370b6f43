package limit

import (
	"math"
	"time"
)

const (
	// Latency is compared on a logarithmic scale, on which a few slow responses
	// count for little. Adding jitter first keeps delays that are too short for a
	// visitor to notice, such as those in Caddy itself, from counting as large.
	jitter = 30 * time.Millisecond

	// A shape's usual time begins as that of its first requests, which had the
	// least chance to queue.
	firstSamples = 8
	// In a flood even those queue, so it may not be much more than that of the very first.
	earliestSamples, earliestMargin = 3, 0.15
	// driftTime is how slowly it follows responses that may have queued.
	driftTime = time.Minute

	// A response is late after twice the usual time and slack.
	slack = 50 * time.Millisecond
)

func logOf(d time.Duration) float64      { return math.Log(float64(d + jitter)) }
func durationOf(l float64) time.Duration { return max(time.Duration(math.Exp(l))-jitter, 0) }
func lateAfter(usual time.Duration) time.Duration {
	return 2*usual + slack
}

type mean struct {
	value float64
	count int
}

func (m *mean) add(x float64) {
	m.count++
	m.value += (x - m.value) / float64(m.count)
}

// timing is how long a shape takes when it does not have to queue.
type timing struct {
	log                float64
	usual              time.Duration
	quickest, slowest  time.Duration // of the first samples
	samples            int
	pioneers           int     // first requests that are in flight
	first, earliest    mean    // of the logarithms of the first samples
	level              float64 // how many requests were in flight when it took that long
	firstAt, learnedAt time.Duration
	confirmed          bool // the usual time has no growing queue in it

	streak streak
	// exemptIn is the episode in which the shape was found not to share the queue.
	// trials counts its chances to show that, in episode trialsIn.
	exemptIn, trialsIn, trials int
	// overtaken counts its requests that were parked since one was answered soon.
	overtaken int
	slowdown  mean // in the controller's round
}

// known reports whether the usual time can be relied on. The quickest of the first
// requests are answered first, so half of them must be in.
func (t *timing) known() bool { return t.samples >= 2 && t.samples >= t.pioneers }

// deadline is how long a request may take before it is late. A new shape may have
// come with a flood, so only its quickest response is trusted at first.
func (t *timing) deadline(now time.Duration) time.Duration {
	deadline := lateAfter(t.usual)
	if now-t.firstAt < 5*t.usual {
		deadline = lateAfter(min(t.usual, t.quickest+t.quickest/5))
	}
	if !t.confirmed && t.samples >= firstSamples {
		// The first samples may all have queued, and then twice their time is a long way off.
		return min(deadline, t.slowest+t.slowest/4+minDoubted)
	}
	return deadline
}

func (t *timing) shift(by float64) {
	t.log += by
	t.usual = durationOf(t.log)
}

// learnFirst takes in one of the first samples.
func (t *timing) learnFirst(log float64, f flight, now time.Duration) {
	if t.samples == 0 {
		t.firstAt, t.quickest = now, durationOf(log)
	}
	t.quickest, t.slowest = min(t.quickest, durationOf(log)), max(t.slowest, durationOf(log))
	t.samples++
	t.level += (float64(f.level) - t.level) / float64(t.samples)
	t.first.add(log)
	if f.pioneer <= earliestSamples {
		t.earliest.add(log)
	}
	log = t.first.value
	if t.earliest.count >= 2 {
		log = min(log, t.earliest.value+earliestMargin)
	}
	t.shift(log - t.log)
	t.learnedAt = now
}

// learn takes in a later sample. One from a busier time than usual counts for
// little, or a queue that grows slowly would become the norm.
func (t *timing) learn(log float64, level int, now time.Duration) {
	t.samples = min(t.samples+1, 64)
	weight := 1 / float64(t.samples)
	drift := min(weight, float64(now-t.learnedAt)/float64(driftTime))
	if float64(level) > 1.25*t.level+2 || t.streak.length >= 2 {
		weight = drift
	}
	t.level += drift * (float64(level) - t.level)
	t.shift(weight * (log - t.log))
	t.learnedAt = now
}
