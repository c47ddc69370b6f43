package ids

import (
	"bufio"
	"bytes"
	"context"
	"encoding/xml"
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
	"golang.org/x/net/html/charset"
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
	Sitemap  bool // it may be XML; otherwise it has one item a line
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

// ParseURL is url.Parse that takes a stray "%" as itself, as browsers do.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if _, stray := errors.AsType[url.EscapeError](err); stray {
		return url.Parse(strings.ReplaceAll(text, "%", "%25"))
	}
	return u, err
}

// Read calls item with each line or sitemap URL of a source. The bytes are
// valid only during the call. It calls opening before it asks for a URL.
func Read(ctx context.Context, source Source, opening func(*url.URL), item func([]byte) error) error {
	w := sourceWalk{ctx: ctx, root: source, opening: opening, item: item, seen: map[string]bool{}}
	return w.read(source.Location, 0)
}

// sourceWalk reads one source, and the sitemaps that it is an index of.
type sourceWalk struct {
	ctx     context.Context
	root    Source
	opening func(*url.URL)
	item    func([]byte) error
	seen    map[string]bool
}

func (w *sourceWalk) read(location string, depth int) error {
	if w.seen[location] {
		return nil
	}
	if w.seen[location] = true; len(w.seen) > maxSitemaps {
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
	if u.User = root.User; !IsURL(u.String()) {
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
	content := bufio.NewReader(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	start, err := content.Peek(512)
	switch markup := bytes.HasPrefix(bytes.TrimSpace(start), []byte("<")); {
	case err != nil && err != io.EOF:
	case markup && w.root.Sitemap:
		children, err = w.readXML(content)
	case markup:
		err = errors.New("it is HTML or XML, not one id a line; for a sitemap write `source sitemap`")
	default:
		err = w.readLines(content)
	}
	if _, tooBig := errors.AsType[*http.MaxBytesError](err); tooBig {
		err = fmt.Errorf("it is over %d MiB", limit>>20)
	}
	return children, err
}

func (w *sourceWalk) open(ctx context.Context, location string) (io.ReadCloser, error) {
	if !IsURL(location) {
		return os.Open(location)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, errors.New("it is not a URL")
	}
	request.Close = true // loads are minutes apart
	request.Header.Set("User-Agent", "Breakwater")
	w.opening(request.URL)
	client := http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return fmt.Errorf("it redirects more than %d times", maxRedirects)
		}
		w.opening(next.URL)
		return onOwnHost(next.URL, request.URL)
	}}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, withURL.Err
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	return response.Body, nil
}

func decompress(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(raw, 64<<10)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

func (w *sourceWalk) readLines(content io.Reader) error {
	lines := bufio.NewScanner(content)
	lines.Buffer(nil, maxLineBytes)
	lines.Split(splitLines)
	for n := 0; lines.Scan(); n++ {
		if n%4096 == 0 && w.ctx.Err() != nil {
			return w.ctx.Err()
		}
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			if err := w.item(line); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("it has a line over %d KiB", maxLineBytes>>10)
	}
	return lines.Err()
}

// splitLines ends a line at either CR or LF. The blank line in CRLF is skipped
// like any other.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
		return end + 1, data[:end], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

func (w *sourceWalk) readXML(content io.Reader) (children []string, err error) {
	decoder := xml.NewDecoder(content)
	decoder.Strict = false // a bare "&" in a URL is common
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		if strings.HasPrefix(strings.ToLower(label), "utf-16") {
			return input, nil // its byte order mark has had it decoded
		}
		return charset.NewReaderLabel(label, input)
	}
	var open []string
	for {
		token, err := decoder.Token()
		if err == io.EOF {
			return children, nil
		} else if err != nil {
			return nil, err
		}
		if _, isEnd := token.(xml.EndElement); isEnd {
			open = open[:len(open)-1]
		}
		element, isStart := token.(xml.StartElement)
		if !isStart {
			continue
		}
		switch name := element.Name.Local; {
		case len(open) == 0 && name != "urlset" && name != "sitemapindex":
			return nil, fmt.Errorf("it starts with <%s>, so it is not a sitemap", name)
		case len(open) > 16:
			return nil, errors.New("its elements nest more than 16 deep")
		case len(open) != 2 || name != "loc": // deeper ones are images and videos
			open = append(open, name)
			continue
		}
		var loc string
		if err := decoder.DecodeElement(&loc, &element); err != nil {
			return nil, err
		}
		if loc = strings.TrimSpace(loc); loc == "" {
			continue
		}
		if open[0] == "sitemapindex" {
			children = append(children, loc)
		} else if err := w.item([]byte(loc)); err != nil {
			return nil, err
		}
	}
}
