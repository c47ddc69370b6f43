package scenario

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
)

const (
	// Both fields are inert, so the cache cannot tell visits apart by them.
	visitField   = "X-Request-Id"
	failureField = "X-Trace-Id"

	fixedTag     = `"v1"`
	lastModified = "Mon, 01 Jan 2024 00:00:00 GMT"
	// overruledDomain ends the hosts whose Caddyfile may replace Cache-Control.
	overruledDomain = ".overruled.test"
	archiveType     = "application/x-tar"
)

// question is a request that reached the origin.
type question struct {
	method, host, uri, body string
	header                  http.Header
}

// carelessOrigin makes each page from cookies, credentials and unknown headers
// without saying so. It is honest only about inert headers and tracking parameters.
// Its answer follows from the request alone.
type carelessOrigin struct {
	mu        sync.Mutex
	questions map[string][]question // by visit
}

// take returns what a visit has asked so far, and forgets it.
func (o *carelessOrigin) take(id string) []question {
	o.mu.Lock()
	defer o.mu.Unlock()
	asked := o.questions[id]
	delete(o.questions, id)
	return asked
}

func (o *carelessOrigin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short body shows in the comparison
	id, header := r.Header.Get(visitField), r.Header.Clone()
	header.Del(visitField)
	header.Del(failureField)
	o.mu.Lock()
	o.questions[id] = append(o.questions[id], question{r.Method, r.Host, r.RequestURI, string(body), header})
	o.mu.Unlock()

	w.Header().Set("Connection", "close") // Caddy keeps each old config's idle connections for minutes
	switch failure := r.Header.Get(failureField); {
	case r.URL.Path == "/auth":
		w.Header().Set("X-Flag", r.Header.Get("X-Team"))
		if r.Header.Get("X-Team") == "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	case failure == "drop":
		panic(http.ErrAbortHandler)
	case failure == "cut":
		rig.Flushed(rig.Body(200, "the start", html, public, "Content-Length: 5000"), rig.Drop)(w, r, "")
	case failure != "":
		status, _ := strconv.Atoi(failure) // the generator wrote it
		rig.Body(status, "failed for "+id, html)(w, r, "")
	default:
		traitsOf(r).serve(w, r, string(body))
	}
}

// traits are how the origin treats one page of one host.
type traits struct {
	status                            int
	mediaType, lifetime, extra, tag   string
	membersOnly, long, gzips, chunked bool
	// plain means that it ignores ranges and conditions.
	plain bool
}

func traitsOf(r *http.Request) traits {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(r.Host+r.URL.Path))), 1))}
	p := traits{
		status:    []int{200, 200, 200, 200, 200, 200, 200, 200, 200, 200, 301, 302, 404, 403}[g.IntN(14)],
		mediaType: g.pick("text/html", "text/html", "text/html", "text/html", "application/json", "image/png", archiveType),
		lifetime: g.pick("", "", "", public, public, public, "Cache-Control: s-maxage=600", "Cache-Control: public, max-age=0", private,
			"Cache-Control: no-store", "Cache-Control: no-cache", "Cache-Control: max-age=0, stale-if-error=600",
			"Cache-Control: max-age=0, stale-while-revalidate=600", "X-Accel-Expires: 600", "Cdn-Cache-Control: max-age=600", "Surrogate-Control: max-age=600"),
		extra:       g.rarely(2, "cookie", "token", "nonce", "agent", "language", "varies by cookie", "tags", "accel", "accel", "request id", "no-vary-search", "no-vary-search"),
		tag:         g.pick("", "fixed", "fixed", "hash", "date"),
		membersOnly: g.oneIn(10), long: g.oneIn(2), gzips: g.oneIn(3), chunked: g.oneIn(2), plain: g.oneIn(4),
	}
	if strings.HasSuffix(r.URL.Path, ".css") && !g.oneIn(5) {
		p.mediaType = "text/css"
	}
	if strings.HasPrefix(r.URL.Path, "/store/") {
		p.status, p.lifetime, p.extra = 200, public, ""
	}
	return p
}

func (p traits) serve(w http.ResponseWriter, r *http.Request, sent string) {
	if sent != "" {
		p.mediaType = "application/json"
	}
	text := personalText(r, sent) + p.describe(w.Header(), r)
	if p.extra == "accel" && sent == "" { // Caddy cannot send a body twice
		w.Header().Set("X-Accel-Redirect", fmt.Sprint("/store/", crc32.ChecksumIEEE([]byte(text))%4, "?q=", crc32.ChecksumIEEE([]byte(text))))
	}
	if p.long {
		text += strings.Repeat(" and so on", 150)
	}
	text += " {{.RemoteIP}}"
	if sent != "" {
		text = fmt.Sprintf(`{"data":{"text":%q}}`, text)
	}
	if p.membersOnly && ownCookies(r.Header) == "" && r.Header.Get("Authorization") == "" {
		p.status = http.StatusUnauthorized
	}
	if p.status/100 == 3 {
		w.Header().Set("Location", "/new?"+r.URL.RawQuery)
	}
	modified := p.setValidator(w.Header(), text)
	body := p.encode(w.Header(), r, text)
	switch {
	case p.status == http.StatusOK && !p.plain:
		http.ServeContent(w, r, "", modified, strings.NewReader(body))
	case p.chunked:
		rig.Flushed(rig.Body(p.status, body))(w, r, "")
	default:
		rig.Body(p.status, body)(w, r, "")
	}
}

// personalText is all that a page depends on without saying so.
func personalText(r *http.Request, sent string) string {
	query := r.URL.Query()
	parts := []string{r.URL.Path, query.Get("q"), query.Get("p"), ownCookies(r.Header), fmt.Sprint(r.Header.Get("Accept") == "application/json")}
	for name := range strings.FieldsSeq("Authorization X-Api-Key X-Team X-Tenant-Id X-Flag X-Upstream Hx-Request Origin Forwarded") {
		parts = append(parts, r.Header.Get(name))
	}
	if r.Method != http.MethodHead && r.Method != http.MethodGet {
		parts = append(parts, r.Method, sent)
	}
	text := strings.Join(parts, "|")
	return fmt.Sprintf("%08x %s", crc32.ChecksumIEEE([]byte(text)), text) // so that even a short range is personal
}

// ownCookies are those that are not a third party's.
func ownCookies(header http.Header) string {
	pairs := strings.Split(header.Get("Cookie"), "; ")
	return strings.Join(slices.DeleteFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, "_ga=") }), "; ")
}

func isUser(header http.Header) bool {
	return header["Authorization"] != nil || header["X-Api-Key"] != nil || strings.Contains(header.Get("Cookie"), "session=")
}

// describe writes a page's header, and returns the text that the header owns up to.
func (p traits) describe(header http.Header, r *http.Request) (text string) {
	id := r.Header.Get(visitField)
	lines := []string{"Content-Type: " + p.mediaType}
	switch p.extra {
	case "cookie":
		lines = append(lines, "Set-Cookie: session="+id)
	case "token":
		lines = append(lines, "X-Auth-Token: "+id)
	case "nonce":
		// An origin that gives such a page a lifetime asks for its nonce to be shared.
		lines, p.lifetime = append(lines, "Content-Security-Policy: script-src 'nonce-"+id+"'"), ""
	case "agent":
		lines, text = append(lines, "Vary: User-Agent"), r.UserAgent()
	case "language":
		text = cmp.Or(r.Header.Get("Accept-Language"), "fr")[:2]
		lines = append(lines, "Content-Language: "+text)
	case "varies by cookie":
		lines = append(lines, "Vary: Cookie")
	case "request id":
		lines = append(lines, "X-Request-Id: "+id)
	case "no-vary-search":
		lines = append(lines, `No-Vary-Search: key-order, except=("p" "q")`)
	case "tags":
		lines = append(lines, "Surrogate-Key: a b")
	}
	if p.lifetime != "" {
		lines = append(lines, p.lifetime)
	}
	// A private page is for one user or, if the origin knows of none, for one request.
	if (p.lifetime == private && !isUser(r.Header) || p.lifetime == "Cache-Control: no-store") && !strings.HasSuffix(r.Host, overruledDomain) {
		text += r.Header.Get("X-Forwarded-For") + r.UserAgent() + r.Referer() + r.URL.RawQuery
	}
	rig.SetFields(header, lines)
	return text
}

func (p traits) setValidator(header http.Header, text string) (modified time.Time) {
	switch p.tag {
	case "fixed":
		header.Set("Etag", fixedTag)
	case "hash":
		header.Set("Etag", fmt.Sprintf(`W/"%x"`, crc32.ChecksumIEEE([]byte(text))))
	case "date":
		header.Set("Last-Modified", lastModified)
		modified, _ = http.ParseTime(lastModified) // it is a constant
	}
	return modified
}

// encode compresses an archive for everybody, and a page for those who ask.
func (p traits) encode(header http.Header, r *http.Request, text string) string {
	if p.mediaType != archiveType {
		if !p.gzips {
			return text
		}
		header.Add("Vary", "Accept-Encoding")
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") || r.Header["Range"] != nil {
			return text
		}
	}
	header.Set("Content-Encoding", "gzip")
	return string(coding.Encode(coding.Gzip, []byte(text)))
}
