package ids

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// downloads holds the path and query of each request for a source that has no
// response yet. It is for the whole process, because the guard that such a
// request meets may belong to another site or to the previous configuration.
var downloads struct {
	sync.RWMutex
	uris []string
}

// Downloading reports whether this process is asking for a source at this path
// and query. No guard may refuse that request.
func Downloading(u *url.URL) bool {
	downloads.RLock()
	defer downloads.RUnlock()
	return len(downloads.uris) > 0 && slices.Contains(downloads.uris, u.RequestURI())
}

// announcingTransport makes each request known, those for redirects too, before it sends it.
type announcingTransport struct{ opening func(*url.URL) }

func (t announcingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.opening(r.URL)
	uri := r.URL.RequestURI()
	downloads.Lock()
	downloads.uris = append(downloads.uris, uri)
	downloads.Unlock()
	defer func() {
		downloads.Lock()
		defer downloads.Unlock()
		i := slices.Index(downloads.uris, uri)
		downloads.uris = slices.Delete(downloads.uris, i, i+1)
	}()
	return http.DefaultTransport.RoundTrip(r)
}

// download returns the body of a 200. Its errors leave out the URL, which may
// hold a secret.
func download(ctx context.Context, location string, opening func(*url.URL)) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, errors.New("it is not a URL")
	}
	request.Close = true // loads are minutes apart
	request.Header.Set("User-Agent", "Breakwater")
	client := http.Client{Transport: announcingTransport{opening}, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return fmt.Errorf("it redirects more than %d times", maxRedirects)
		}
		next.Close = true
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
