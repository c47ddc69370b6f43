// Package dashboard serves the cache's dashboard. Caddy's admin endpoint refuses
// a browser's page load, so the page has a small server of its own.
package dashboard

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

//go:embed page
var files embed.FS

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
	api := newAPI(forward)
	for pattern, patience := range endpoints {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { api.serve(w, r, patience) })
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
