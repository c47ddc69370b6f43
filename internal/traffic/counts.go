package traffic

import (
	"hash/maphash"
	"math"
	"time"
)

// Counts estimates how often each key was seen lately, in fixed memory. It is a
// count-min sketch: an estimate can be too high, but never too low. It is not
// safe for concurrent use.
type Counts[K comparable] struct {
	halfLife time.Duration
	seed     maphash.Seed
	// Instead of shrinking every cell as time passes, later additions weigh
	// more. They weigh 1 at epoch.
	epoch time.Time
	rows  [3][]float32
}

// rescaleAfter is the half-lives after which weights are brought back to 1.
const rescaleAfter = 32

// NewCounts returns counts that halve in the given time. They take 12 bytes for
// each unit of width.
func NewCounts[K comparable](width int, halfLife time.Duration) *Counts[K] {
	c := &Counts[K]{halfLife: halfLife, seed: maphash.MakeSeed()}
	for i := range c.rows {
		c.rows[i] = make([]float32, width)
	}
	return c
}

// Add counts a key n more times, and returns its count.
func (c *Counts[K]) Add(key K, n float64, now time.Time) float64 {
	weight := c.weight(now)
	cells := c.cells(key)
	count := min(*cells[0], *cells[1], *cells[2]) + float32(n*weight)
	for _, cell := range cells {
		*cell = max(*cell, count)
	}
	return float64(count) / weight
}

// Get returns a key's count.
func (c *Counts[K]) Get(key K, now time.Time) float64 { return c.Add(key, 0, now) }

func (c *Counts[K]) cells(key K) (cells [3]*float32) {
	hash := maphash.Comparable(c.seed, key)
	for i, row := range c.rows {
		cells[i] = &row[(hash>>(21*i)&(1<<21-1))%uint64(len(row))]
	}
	return cells
}

func (c *Counts[K]) weight(now time.Time) float64 {
	halfLives := float64(now.Sub(c.epoch)) / float64(c.halfLife)
	if halfLives < rescaleAfter {
		return math.Exp2(halfLives)
	}
	factor := float32(math.Exp2(-halfLives))
	for _, row := range c.rows {
		for i := range row {
			row[i] *= factor
		}
	}
	c.epoch = now
	return 1
}
