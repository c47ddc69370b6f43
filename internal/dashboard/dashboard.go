// Package dashboard serves the cache's dashboard. Caddy's admin endpoint refuses
// a browser's page load, so the page has a small server of its own.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

//go:embed page
var files embed.FS

// Forward makes a request to the admin API.
type Forward func(method, uri string, body io.Reader) (answer []byte, status int, err error)

// Listen opens a loopback address.
func Listen(address string) (net.Listener, error) {
	if !isLoopback(address) {
		return nil, fmt.Errorf("%q is not a loopback address, and the dashboard has no login; write one such as 127.0.0.1:2020", address)
	}
	return net.Listen("tcp", address)
}

func isLoopback(hostport string) bool {
	host := (&url.URL{Host: hostport}).Hostname()
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// Serve serves the dashboard until ctx ends.
func Serve(ctx context.Context, listener net.Listener, forward Forward) error {
	server := &http.Server{Handler: handler(forward), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}

func handler(forward Forward) http.Handler {
	page, _ := fs.Sub(files, "page") // it is embedded
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	for _, pattern := range []string{"GET /cache/stats", "GET /cache/entry", "GET /cache/check", "POST /cache/purge", "POST /cache/bloom"} {
		mux.HandleFunc(pattern, forward.serve)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Host stops DNS rebinding; Origin stops another site's forms and scripts.
		origin := r.Header.Get("Origin")
		if !isLoopback(r.Host) || origin != "" && origin != "http://"+r.Host ||
			r.Method == http.MethodPost && r.Header.Get("Content-Type") != "application/json" {
			http.Error(w, "only the dashboard's own page may use it", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (forward Forward) serve(w http.ResponseWriter, r *http.Request) {
	var body io.Reader
	if r.Method == http.MethodPost {
		body = http.MaxBytesReader(w, r.Body, admin.MaxBody)
	}
	answer, status, err := forward(r.Method, r.URL.RequestURI(), body)
	if err != nil {
		answer, _ = json.Marshal(map[string]string{"error": err.Error()})
		status = max(status, http.StatusBadRequest)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(answer)
}
