package ids

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a source.
const (
	maxListBytes    = 4 << 30
	maxSitemapBytes = 64 << 20 // the protocol allows 50 MB
	maxSitemapDepth = 3
	maxSitemaps     = 50_000
	maxLineBytes    = 64 << 10
	maxRedirects    = 5
	downloadTimeout = 2 * time.Minute
)

// Source is a file or URL that lists ids or URLs.
type Source struct {
	Location string
	Sitemap  bool // it lists URLs, and may be XML
}

// String leaves out a URL's password and query, which may be secrets.
func (s Source) String() string {
	if u, err := url.Parse(s.Location); err == nil && IsURL(s.Location) {
		u.User, u.RawQuery = nil, ""
		return u.String()
	}
	return s.Location
}

// IsURL reports whether text starts like an HTTP URL.
func IsURL(text string) bool {
	scheme, _, found := strings.Cut(text, "://")
	return found && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
}

// isLocation reports whether text, which is not empty, is a path or a URL.
func isLocation(text []byte) bool { return text[0] == '/' || IsURL(string(text[:min(len(text), 8)])) }

// ParseURL is url.Parse that takes a stray "%" as itself, as browsers do.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if _, stray := errors.AsType[url.EscapeError](err); stray {
		return url.Parse(strings.ReplaceAll(text, "%", "%25"))
	}
	return u, err
}

// Read calls item with each id or URL of a source. The bytes are valid only
// during the call. It calls opening before it asks for a URL.
func Read(ctx context.Context, source Source, opening func(*url.URL), item func([]byte) error) error {
	return walk(ctx, source, opening, func(text, _ []byte) error { return item(text) })
}

// itemFunc takes an id or URL, which is never empty. Where a line can be read in
// two ways, alternative is the other reading. A guard takes both, since one id
// too many does no harm and one too few refuses a real page.
type itemFunc func(text, alternative []byte) error

func walk(ctx context.Context, source Source, opening func(*url.URL), item itemFunc) error {
	w := sourceWalk{ctx: ctx, root: source, opening: opening, item: item, seen: map[string]bool{}}
	return w.read(source.Location, 0)
}

// sourceWalk reads one source, and the sitemaps that it is an index of.
type sourceWalk struct {
	ctx     context.Context
	root    Source
	opening func(*url.URL)
	item    itemFunc
	seen    map[string]bool
}

func (w *sourceWalk) read(location string, depth int) error {
	if w.seen[location] {
		return nil
	}
	w.seen[location] = true
	if len(w.seen) > maxSitemaps {
		return fmt.Errorf("it has more than %d sitemaps", maxSitemaps)
	}
	children, err := w.readOne(location)
	if err != nil {
		return err
	}
	if len(children) > 0 && depth == maxSitemapDepth {
		return fmt.Errorf("sitemap indexes nest more than %d deep", maxSitemapDepth)
	}
	for _, child := range children {
		resolved, err := w.resolve(child)
		if err == nil {
			err = w.read(resolved, depth+1)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", Source{Location: child}, err)
		}
	}
	return nil
}

// resolve says where to find a sitemap that an index names: on the source's own
// host or, for an index on disk, beside it.
func (w *sourceWalk) resolve(child string) (string, error) {
	u, err := ParseURL(child)
	if err != nil {
		return "", errors.New("it is not a URL")
	}
	if !IsURL(w.root.Location) {
		return filepath.Join(filepath.Dir(w.root.Location), path.Base("/"+u.Path)), nil
	}
	root, err := url.Parse(w.root.Location)
	if err != nil {
		return "", err
	}
	u = root.ResolveReference(u)
	u.User = root.User
	if !IsURL(u.String()) {
		return "", errors.New("it is not an HTTP URL")
	}
	return u.String(), onOwnHost(u, root)
}

func onOwnHost(u, root *url.URL) error {
	if !strings.EqualFold(u.Host, root.Host) {
		return fmt.Errorf("it leads to %s, and only %s is followed", u.Host, root.Host)
	}
	return nil
}

func (w *sourceWalk) readOne(location string) (children []string, err error) {
	ctx, cancel := context.WithTimeout(w.ctx, downloadTimeout)
	defer cancel()
	raw, err := w.open(ctx, location)
	if err != nil {
		return nil, err
	}
	defer raw.Close()
	text, err := decompress(raw)
	if err != nil {
		return nil, err
	}
	limit := int64(maxListBytes)
	if w.root.Sitemap {
		limit = maxSitemapBytes
	}
	text = http.MaxBytesReader(nil, io.NopCloser(text), limit)
	children, err = w.readText(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	if _, tooBig := errors.AsType[*http.MaxBytesError](err); tooBig {
		err = fmt.Errorf("it is over %d MiB", limit>>20)
	}
	return children, err
}

// readText tells the format from the start of the text.
func (w *sourceWalk) readText(text io.Reader) (children []string, err error) {
	content := bufio.NewReaderSize(text, maxLineBytes)
	head, err := content.Peek(maxLineBytes)
	if err != nil && err != io.EOF {
		return nil, err
	}
	switch start := bytes.TrimSpace(head); {
	case len(start) == 0 && err == io.EOF:
		return nil, errors.New("it is empty")
	case bytes.HasPrefix(start, []byte("<")) && w.root.Sitemap:
		return w.readXML(content)
	case bytes.HasPrefix(start, []byte("<")):
		return nil, errors.New("it is HTML or XML, not one id a line; for a sitemap write `source sitemap`")
	case jsonStart.Match(start):
		return nil, w.readJSON(content)
	}
	return nil, w.readList(content, head)
}

func (w *sourceWalk) open(ctx context.Context, location string) (io.ReadCloser, error) {
	if IsURL(location) {
		return download(ctx, location, w.opening)
	}
	return os.Open(location)
}

func decompress(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(raw, 64<<10)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}
