package stats

import (
	"math"
	"sync"
	"time"
)

// Latency is how long the origin has lately taken to send its headers, in seconds.
type Latency struct {
	Median float64 `json:"median"`
	P95    float64 `json:"p95"`
}

// The buckets reach from 0.1 ms to about 90 s, and each is a fifth wider than the last.
const (
	bucketCount      = 80
	bucketsPerOctave = 4
	shortest         = 100 * time.Microsecond
	latencyHalfLife  = 10 * time.Second
)

// latencies is a histogram in which old answers fade as new ones come.
type latencies struct {
	mu      sync.Mutex
	buckets *[bucketCount]float32 // nil until the first answer
	fadedAt time.Time
}

func (l *latencies) add(took time.Duration, now time.Time) {
	bucket := int(math.Round(bucketsPerOctave * math.Log2(float64(max(took, shortest))/float64(shortest))))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		l.buckets, l.fadedAt = new([bucketCount]float32), now
	}
	if since := now.Sub(l.fadedAt); since >= time.Second {
		factor := float32(math.Exp2(-float64(since) / float64(latencyHalfLife)))
		for i := range l.buckets {
			l.buckets[i] *= factor
		}
		l.fadedAt = now
	}
	l.buckets[min(bucket, bucketCount-1)]++
}

// summary returns nil if there has been no answer.
func (l *latencies) summary() *Latency {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		return nil
	}
	var total float32
	for _, n := range l.buckets {
		total += n
	}
	quantile := func(q float32) float64 {
		bucket, below := 0, l.buckets[0]
		for below < q*total && bucket < bucketCount-1 {
			bucket++
			below += l.buckets[bucket]
		}
		return math.Round(1e4*shortest.Seconds()*math.Exp2(float64(bucket)/bucketsPerOctave)) / 1e4
	}
	return &Latency{Median: quantile(.5), P95: quantile(.95)}
}
