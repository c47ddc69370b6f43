package limit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// The origin has room for everything, but a route that was quick turns into reports.
func TestRouteThatTurnsSlowOnAHealthyOrigin(t *testing.T) {
	for _, c := range []struct {
		perSecond, quick, pages float64
		work, length            time.Duration
	}{
		{15, 0.01, 5, 3 * second, 70 * second}, {15, 0.01, 0, 3 * second, 50 * second}, {15, 1, 20, 3 * second, 50 * second},
		{40, 0.01, 5, second, 25 * second}, {100, 0.01, 5, 5 * second, 400 * ms}, {20, 0.01, 1, 8 * second, 5 * second},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			eachSeed(t, 4, func(t *testing.T, seed uint64) {
				s := newSim(seed, 1)
				s.timeout = 30 * second
				s.stream(10, 0, 4*second, func(i int) call { return page(i, "GET /api/*", 20*ms) })
				reports := s.stream(c.perSecond, 4*second, 4*second+c.length, func(i int) call {
					return page(i, "GET /api/*", s.between(c.work*3/4, c.work*5/4))
				})
				pages := &outcomes{{status: 200}}
				if c.pages > 0 {
					pages = s.stream(c.pages, 6*second, 14*second+c.length, func(i int) call { return page(i, "GET /posts/*", 30*ms) })
				}
				s.stream(c.quick, 4*second, 4*second+c.length, func(i int) call { return page(i, "GET /api/*", 20*ms) })
				s.run()
				t.Logf("reports: failed %d, median %v, p99 %v; pages p99 %v", reports.failed(), reports.percentile(50), reports.percentile(99), pages.percentile(99))
				assert.Zero(t, reports.failed())
				assert.Less(t, reports.percentile(99), 3*c.work, "they wait only until the first have been answered")
				assert.Less(t, pages.percentile(99), 250*ms)
			})
		})
	}
}
