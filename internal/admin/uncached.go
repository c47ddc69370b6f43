package admin

import (
	"math"
	"net/http"
	"strings"
	"time"
)

// MaxLimit is the most rows in one answer.
const MaxLimit = 1000

// Uncached is the answer to GET /cache/uncached.
type Uncached struct {
	Since time.Time    `json:"since"` // the last reload
	Total int          `json:"total"`
	Pages []CostlyPage `json:"pages"`
}

// CostlyPage is what one URL has cost the origin for one reason.
type CostlyPage struct {
	Address
	Method string `json:"method"`
	Host   string `json:"host"`
	// ManyQueries is set if it stands for several values of the URL's parameters.
	ManyQueries    bool      `json:"many_queries"`
	OriginRequests uint64    `json:"origin_requests"`
	OriginSeconds  float64   `json:"origin_seconds"`
	LastSeen       time.Time `json:"last_seen"`
	Reason         string    `json:"reason"`
	Advice
}

func serveUncached(b Backend, r *http.Request) (any, error) {
	q, node := queryOf(r), b.Node()
	host, _ := q.site(node)
	limit := int(q.number("limit", 20, 1, MaxLimit))
	if q.err != nil {
		return nil, q.err
	}
	rows := node.Uncached.Costliest(host, time.Now())
	answer := Uncached{Since: *node.Reloaded.Load(), Total: len(rows), Pages: []CostlyPage{}}
	for _, row := range first(rows, limit) {
		reason := describeRow(&row)
		page := CostlyPage{
			Address: addressOf(row.Secure, row.Host, row.URI), Method: row.Method, Host: row.Host, ManyQueries: row.ManyQueries,
			OriginRequests: row.Requests, OriginSeconds: math.Round(1e4*row.Time.Seconds()) / 1e4, LastSeen: row.Last,
			Reason: reason.Name, Advice: reason.Advice,
		}
		if row.ManyQueries {
			page.Display = withoutValues(page.Display)
		}
		answer.Pages = append(answer.Pages, page)
	}
	return answer, nil
}

// withoutValues turns /search?q=cats into /search?q=….
func withoutValues(url string) string {
	page, query, _ := strings.Cut(url, "?")
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		pairs[i] = pair[:strings.IndexByte(pair, '=')+1] + "…"
	}
	return page + "?" + strings.Join(pairs, "&")
}
