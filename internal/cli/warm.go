package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/outcome"
)

const (
	maxWarmURLs        = 1_000_000
	maxWarmConcurrency = 256
	examplesShown      = 3
)

// warming is one run of `caddy cache warm`, and its summary.
type warming struct {
	URLs     int        `json:"urls"`
	Stored   int        `json:"stored"`
	Cached   int        `json:"already_cached"`
	Failed   int        `json:"failed"`
	Problems []*problem `json:"problems"`

	mu       sync.Mutex
	done     int
	progress io.Writer // nil unless it is a terminal
	drawn    time.Time
}

// problem is the URLs that were not stored for one reason.
type problem struct {
	Reason   string   `json:"reason"`
	Meaning  string   `json:"meaning"`
	Remedy   string   `json:"remedy,omitempty"`
	Count    int      `json:"count"`
	Examples []string `json:"examples"`
}

func warmCommand(c *client) *cobra.Command {
	var concurrency int
	var timeout time.Duration
	var base string
	cmd := &cobra.Command{
		Use:   "warm <sitemap or list>",
		Short: "Asks for every URL of a sitemap or list, so that visitors find them cached",
		Example: `  caddy cache warm https://example.com/sitemap.xml
  caddy cache warm --base https://example.com paths.txt`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if concurrency < 1 || concurrency > maxWarmConcurrency {
				return fmt.Errorf("--concurrency must be from 1 to %d", maxWarmConcurrency)
			}
			urls, err := listURLs(cmd.Context(), ids.Source{Location: args[0], Sitemap: true}, base)
			if err != nil {
				return fmt.Errorf("%s: %w", ids.Source{Location: args[0]}, err)
			}
			w := &warming{URLs: len(urls), Problems: []*problem{}}
			if file, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
				w.progress = file
			}
			w.run(cmd.Context(), urls, concurrency, timeout)
			if err := c.show(cmd, w, w.describe); err != nil || w.Failed == 0 {
				return err
			}
			return fmt.Errorf("%d of %d URLs failed", w.Failed, w.URLs)
		},
	}
	cmd.Flags().IntVar(&concurrency, "concurrency", 4, "Requests at once")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "Time allowed for each request")
	cmd.Flags().StringVar(&base, "base", "", "The site's URL, for a list that has only paths")
	return cmd
}

func listURLs(ctx context.Context, source ids.Source, base string) (urls []*url.URL, err error) {
	var own *url.URL // a list from the network may name only its own host
	if ids.IsURL(source.Location) {
		own, err = url.Parse(source.Location)
		if err != nil {
			return nil, err
		}
		base = cmp.Or(base, own.Scheme+"://"+own.Host)
	}
	seen := map[string]bool{}
	err = ids.Read(ctx, source, func(*url.URL) {}, func(item []byte) error {
		text := string(item)
		if strings.HasPrefix(text, "/") {
			text = strings.TrimSuffix(base, "/") + text
		}
		u, err := ids.ParseURL(text)
		if err == nil {
			u.RawQuery = escapeQuery(u.RawQuery)
		}
		switch {
		case err != nil || !ids.IsURL(text):
			return fmt.Errorf("%q is not a URL; list whole URLs, or paths with --base", item)
		case own != nil && !strings.EqualFold(u.Host, own.Host) && !strings.HasPrefix(text, strings.TrimSuffix(base, "/")+"/"):
			return fmt.Errorf("it lists %q, on another host; name that host with --base, or warm from a file", item)
		case len(urls) == maxWarmURLs:
			return fmt.Errorf("it has more than %d URLs", maxWarmURLs)
		case !seen[u.String()]:
			seen[u.String()], urls = true, append(urls, u)
		}
		return nil
	})
	if err == nil && len(urls) == 0 {
		err = fmt.Errorf("it lists no URLs")
	}
	return urls, err
}

// escapeQuery escapes what a browser would, since the key has the query as it is sent.
func escapeQuery(query string) string {
	var escaped strings.Builder
	for _, c := range []byte(query) {
		if c <= ' ' || c >= 0x7f || strings.IndexByte(`"'<>`, c) >= 0 {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

func (w *warming) run(ctx context.Context, urls []*url.URL, concurrency int, timeout time.Duration) {
	client := &http.Client{
		Timeout:       timeout,
		Transport:     &http.Transport{MaxIdleConnsPerHost: concurrency, ForceAttemptHTTP2: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	defer client.CloseIdleConnections()
	var workers errgroup.Group
	workers.SetLimit(concurrency)
	for _, u := range urls {
		workers.Go(func() error {
			status, cacheStatus, err := visit(ctx, client, u)
			w.record(u, status, cacheStatus, err)
			return nil
		})
	}
	_ = workers.Wait() // record has the errors
	slices.SortStableFunc(w.Problems, func(a, b *problem) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Reason, b.Reason)) })
	for _, p := range w.Problems {
		slices.Sort(p.Examples)
	}
}

// visit asks as a browser would, so that what is stored suits browsers.
func visit(ctx context.Context, client *http.Client, u *url.URL) (status int, cacheStatus string, err error) {
	header := http.Header{"Accept-Encoding": {"gzip, br, zstd"}, "Accept": {"text/html,*/*;q=0.8"}, "User-Agent": {"Breakwater"}}
	response, err := client.Do((&http.Request{Method: http.MethodGet, URL: u, Header: header}).WithContext(ctx))
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	for member := range strings.SplitSeq(strings.Join(response.Header["Cache-Status"], ","), ",") {
		if parameters, ours := strings.CutPrefix(strings.TrimSpace(member), outcome.Name); ours {
			cacheStatus = parameters
		}
	}
	return response.StatusCode, cacheStatus, err
}

func (w *warming) record(u *url.URL, status int, cacheStatus string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.draw()
	w.done++
	_, detail, _ := strings.Cut(cacheStatus, "detail=")
	// A header that leaves before its body has arrived cannot say "stored" yet.
	streamed := detail == "" && strings.Contains(cacheStatus, "; fwd=") && !strings.Contains(cacheStatus, "; collapsed")
	switch reason := outcome.ReasonNamed(detail); {
	case err != nil:
		w.Failed++
		w.note(u, problem{Reason: "no answer", Meaning: err.Error()})
	case status >= http.StatusBadRequest:
		w.Failed++
		w.note(u, problem{Reason: fmt.Sprint("status ", status), Meaning: cmp.Or(reason.Meaning(), http.StatusText(status)+"."), Remedy: reason.Remedy()})
	case cacheStatus == "":
		w.note(u, problem{Reason: "no cache", Meaning: "The response has no Cache-Status from Breakwater.", Remedy: "Add `cache` to the site."})
	case strings.Contains(cacheStatus, "; stored"), streamed:
		w.Stored++
	case reason.Uncached() && !strings.Contains(cacheStatus, "; ttl="):
		w.note(u, problem{Reason: detail, Meaning: reason.Meaning(), Remedy: reason.Remedy()})
	default:
		w.Cached++
	}
}

func (w *warming) note(u *url.URL, kind problem) {
	i := slices.IndexFunc(w.Problems, func(p *problem) bool { return p.Reason == kind.Reason })
	if i < 0 {
		i, w.Problems = len(w.Problems), append(w.Problems, &kind)
	}
	w.Problems[i].Count++
	if w.Problems[i].Count <= examplesShown {
		w.Problems[i].Examples = append(w.Problems[i].Examples, u.Redacted())
	}
}

func (w *warming) draw() {
	const width = 30
	switch {
	case w.progress == nil:
	case w.done == w.URLs:
		_, _ = fmt.Fprint(w.progress, "\r\x1b[K")
	case time.Since(w.drawn) > 50*time.Millisecond:
		filled := width * w.done / w.URLs
		w.drawn = time.Now()
		_, _ = fmt.Fprintf(w.progress, "\r[%s%s] %d/%d", strings.Repeat("#", filled), strings.Repeat(".", width-filled), w.done, w.URLs)
	}
}

func (w *warming) describe(p page) {
	p.line("URLs\t%d\nStored\t%d\nAlready cached\t%d\nNot cacheable\t%d\nFailed\t%d",
		w.URLs, w.Stored, w.Cached, w.URLs-w.Stored-w.Cached-w.Failed, w.Failed)
	for _, problem := range w.Problems {
		p.line("\n%d × %s: %s", problem.Count, problem.Reason, strings.TrimSpace(problem.Meaning+" "+problem.Remedy))
		for _, example := range problem.Examples {
			p.line("  %s", admin.Readable(example))
		}
	}
}
