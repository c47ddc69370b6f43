package admit

import (
	"time"

	"github.com/breakwater-cache/breakwater/internal/fetch"
)

const (
	// fileLife is how long a local file is served without a look at the disk.
	fileLife = 900 * time.Millisecond
	// fileRefreshAhead lets a hot file be checked while its hits go on.
	fileRefreshAhead = 200 * time.Millisecond
)

// limitLocalFile makes an edited or deleted file show within a second, since
// nobody purges after a deploy. The check is a conditional request, so a file
// that has not changed keeps its body and its compressed copies.
func (x *Exchange) limitLocalFile(r *fetch.Response, j *judged) {
	m := &r.Meta
	if !x.block.Plan.FromLocalFile(x.running, m.Status, j.fields, r.Err) {
		return
	}
	m.Freshness.Remaining, m.Freshness.MustRevalidate = min(m.Freshness.Remaining, fileLife), true
	m.RefreshAhead = min(m.RefreshAhead, fileRefreshAhead)
	// No lower tier is quicker than the file itself, and another node has its own disk.
	x.Ticket.MemoryOnly()
}
