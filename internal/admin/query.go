package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/idna"

	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/store"
)

// query reads a request's parameters, and keeps the first error.
type query struct {
	url.Values
	err error
}

func queryOf(r *http.Request) *query { return &query{Values: r.URL.Query()} }

func (q *query) fail(err error) {
	if q.err == nil {
		q.err = err
	}
}

// number reads a parameter that may be from least to most.
func (q *query) number(name string, fallback, least, most int64) int64 {
	if q.Get(name) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(q.Get(name), 10, 64)
	if err != nil || n < least || n > most {
		q.fail(fmt.Errorf("%s must be a whole number from %d to %d", name, least, most))
	}
	return n
}

// choice reads a parameter that may be left out, or be one of some words.
func (q *query) choice(name string, words ...string) string {
	word := q.Get(name)
	if word != "" && !slices.Contains(words, word) {
		q.fail(fmt.Errorf("%s must be %s, not %q", name, strings.Join(words, " or "), word))
	}
	return word
}

// site reads the host that a view is narrowed to. Without one, it returns the node's tally.
func (q *query) site(node *Node) (host string, tally *stats.Tally) {
	host = q.Get("site")
	if host == "" {
		return "", &node.Total
	}
	if u, err := purge.ParseURL(host); err == nil && u.Host != "" && node.Sites.Find(host) == nil {
		host = store.PurgeHost(u.Host)
	}
	if ascii, err := idna.ToASCII(host); err == nil {
		host = ascii
	}
	tally = node.Sites.Find(host)
	if tally == nil {
		q.fail(caddy.APIError{HTTPStatus: http.StatusNotFound, Err: fmt.Errorf("no site has the host %q; `caddy cache stats` lists the sites", host)})
	}
	return host, tally
}
