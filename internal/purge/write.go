package purge

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"
)

// IsSafe reports whether a method changes nothing (RFC 9110 section 9.2.1).
func IsSafe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect,
		"PROPFIND", "REPORT", "SEARCH", "QUERY":
		return true
	}
	return false
}

// Succeeded reports whether a write took effect. A redirect to a login page is
// how applications turn a forged or expired session away.
func Succeeded(status int, header http.Header) bool {
	if status < 300 || status >= 400 {
		return status >= 200 && status < 300
	}
	location, err := url.Parse(header.Get("Location"))
	if err != nil {
		return true
	}
	switch strings.TrimSuffix(path.Base(location.Path), ".php") {
	case "wp-login", "login", "signin", "sign_in":
		return false
	}
	return !location.Query().Has("reauth")
}

// Locations returns the URLs on the target's own host that a response names in
// Location and Content-Location, also with trim's matches removed.
func Locations(target *url.URL, header http.Header, trim *regexp.Regexp) []*url.URL {
	var urls []*url.URL
	for _, name := range []string{"Location", "Content-Location"} {
		named, _, _ := strings.Cut(header.Get(name), "#")
		if named == "" {
			continue
		}
		references := []string{named}
		if trim != nil && trim.MatchString(named) {
			references = append(references, trim.ReplaceAllString(named, ""))
		}
		for _, reference := range references {
			if u, err := target.Parse(reference); err == nil && strings.EqualFold(u.Hostname(), target.Hostname()) {
				urls = append(urls, u)
			}
		}
	}
	return urls
}

// mergeWindow is the least time between two purges of a Merger.
const mergeWindow = time.Second

// Merger runs the first of a burst of purges at once, and the rest as one a
// second later.
type Merger struct {
	mu      sync.Mutex
	last    time.Time
	waiting map[string]func() // by host
	timer   *time.Timer
}

// Do runs purge now, or when the window ends.
func (m *Merger) Do(host string, purge func()) {
	m.mu.Lock()
	wait := mergeWindow - time.Since(m.last)
	if wait <= 0 && m.waiting == nil {
		m.last = time.Now()
		m.mu.Unlock()
		purge()
		return
	}
	defer m.mu.Unlock()
	if m.waiting == nil {
		m.waiting, m.timer = map[string]func(){}, time.AfterFunc(wait, m.Flush)
	}
	m.waiting[host] = purge
}

// Flush runs the purges that are waiting.
func (m *Merger) Flush() {
	m.mu.Lock()
	waiting := m.waiting
	if waiting != nil {
		m.timer.Stop()
		m.waiting, m.last = nil, time.Now()
	}
	m.mu.Unlock()
	for _, purge := range waiting {
		purge()
	}
}
