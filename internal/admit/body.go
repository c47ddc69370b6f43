package admit

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// Body implements fetch.Judge. With compress set, the entry holds only the coding
// that the owner wants: the next visitors probably want the same, and it is a
// fraction of the size.
func (x *Exchange) Body(r fetch.Response, body []byte, compress bool) fetch.Response {
	var page *phpPage
	var plain io.Writer
	if r.Meta.Status == http.StatusOK && r.Err == nil && x.block.Plan.FromFastCGI(detach.Replacer(x.running)) {
		page = &phpPage{mediaType: rules.MediaType(r.Meta.Header.Fields()), coded: r.Meta.Header.Mentions("Content-Encoding")}
		plain = page
	}
	length, err := coding.Measure(r.Meta.Coding, body, x.block.Settings.MaxObjectSize, plain)
	switch {
	case errors.Is(err, coding.ErrTooLarge):
		r.Decline(fetch.Mark, outcome.TooLarge)
		return r
	case err != nil:
		r.Decision = fetch.Decision{Failure: rules.Error, Reason: outcome.Incomplete}
		return r
	case page != nil && page.cutShort(length):
		r.Decision = fetch.Decision{Failure: rules.CutShort, Reason: outcome.Incomplete}
		if x.Stale != nil && -x.Stale.Remaining(time.Now()) > x.block.Settings.Stale.MaxStale {
			r.Store = fetch.DropOld
		}
		return r
	case x.GraphQL && !prove(&r, body):
		return r
	}
	r.Meta.Length = length
	r.Meta.Compressible = r.Meta.Compressible && length >= coding.MinLength
	x.announceCodings(&r)
	held := r.Meta.Coding
	if held == coding.Identity && compress && length <= coding.LargeBody {
		offers := x.block.Responder.Offers(&r.Meta)
		held = x.accept.Affordable(x.accept.Choose(offers, held), offers)
		body = coding.Encode(held, body)
	}
	r.Entry = store.NewEntry(r.Meta, held, body)
	return r
}

// Streamed implements fetch.Judge.
func (x *Exchange) Streamed(r *fetch.Response) {
	if r.Meta.Compressible || r.Share == fetch.Everyone {
		x.announceCodings(r)
	}
}

// announceCodings adds Vary: Accept-Encoding to a response that clients may get
// in different codings.
func (x *Exchange) announceCodings(r *fetch.Response) {
	if r.Meta.Coding == coding.Identity && len(x.block.Responder.Offers(&r.Meta)) == 0 {
		return
	}
	if !r.Meta.Header.Mentions("Vary") || !variesByCoding(r.Meta.Header.Fields()["Vary"]) {
		r.OwnHeader, r.Meta.Header = r.OwnHeader.With("Vary", "Accept-Encoding"), r.Meta.Header.With("Vary", "Accept-Encoding")
	}
}

// phpPage looks for the signs that PHP died while it made a page. FastCGI frames
// such a response like any other: it is empty, or its HTML does not end.
type phpPage struct {
	mediaType      string
	coded          bool // the bytes are in a coding that the cache leaves alone
	opened, closed bool
	window         []byte // in lower case, with the end of the last write in front
}

func (p *phpPage) Write(text []byte) (int, error) {
	const step, overlap = 16 << 10, len("</html")
	for rest := text; len(rest) > 0 && !p.closed && p.mediaType == "text/html"; {
		n := min(len(rest), step)
		p.window = append(p.window[:copy(p.window, p.window[max(0, len(p.window)-overlap):])], bytes.ToLower(rest[:n])...)
		p.opened = p.opened || bytes.Contains(p.window, []byte("<html"))
		p.closed = bytes.Contains(p.window, []byte("</html"))
		rest = rest[n:]
	}
	return len(text), nil
}

func (p *phpPage) cutShort(length int64) bool {
	return p.mediaType == "" && length == 0 || p.opened && !p.closed && !p.coded
}
