package admin

import (
	"math"
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/history"
)

func serveHistory(b Backend, r *http.Request) (any, error) {
	q := queryOf(r)
	step, since := q.choice("step", "second", "minute"), q.number("since", 0, 0, math.MaxInt64)
	view := b.Node().History.View(time.Now(), since)
	switch step {
	case "second":
		view.Minutes = []history.Point{}
	case "minute":
		view.Seconds = []history.Point{}
	}
	return view, q.err
}
