package purge

import (
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/store"
)

// Site is what decides which of the URLs that a write names are invalidated.
type Site struct {
	Hosts        []string // besides the one that the write was sent to
	TrimLocation *regexp.Regexp
}

// redirectFields are Location, and what stands for it when a script made the request.
var redirectFields = []string{"Location", "Content-Location", "Hx-Redirect", "Hx-Location", "X-Inertia-Location"}

var (
	refreshURL = regexp.MustCompile(`(?i)^[\d.\s]*[;,]\s*(?:url\s*=\s*)?['"]?([^'"]+)`)
	// invalidatingLink is a link with the relation "invalidates".
	invalidatingLink = regexp.MustCompile(`(?i)<([^>]*)>[^<]*;\s*rel\s*=\s*(?:"[^"]*)?\binvalidates\b`)
)

// InResponse returns the site's URLs that the response to a write names.
func (s Site) InResponse(target *url.URL, header http.Header) []*url.URL {
	var references []string
	for _, name := range redirectFields {
		references = append(references, header[name]...)
	}
	var htmx struct{ Path string } // the header's other form
	if json.Unmarshal([]byte(header.Get("Hx-Location")), &htmx) == nil {
		references = append(references, htmx.Path)
	}
	if match := refreshURL.FindStringSubmatch(header.Get("Refresh")); match != nil {
		references = append(references, match[1])
	}
	for _, match := range invalidatingLink.FindAllStringSubmatch(strings.Join(header["Link"], ","), -1) {
		references = append(references, match[1])
	}
	return s.resolve(target, references)
}

// Moved returns the URLs that a WebDAV request has changed, each with all that is
// below it. The status must show that the origin knows the method, or anybody
// could name any URL to an application that answers every request with a page.
func (s Site) Moved(method string, target *url.URL, destination string, status int) []*url.URL {
	if status != http.StatusCreated && status != http.StatusNoContent && status != http.StatusMultiStatus {
		return nil
	}
	switch method {
	case "COPY":
		return s.resolve(target, []string{destination})
	case "MOVE":
		return append(s.resolve(target, []string{destination}), target)
	}
	return nil
}

func (s Site) resolve(target *url.URL, references []string) (urls []*url.URL) {
	for _, reference := range references {
		base := target
		if u, err := target.Parse(reference); err == nil && slices.Contains(s.Hosts, store.PurgeHost(u.Host)) {
			base = new(*target)
			base.Host = u.Host
		}
		urls = append(urls, Locations(base, http.Header{"Location": {reference}}, s.TrimLocation)...)
	}
	return urls
}
