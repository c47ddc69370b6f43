package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// callers is clients at many addresses in 127.0.0.0/8. Each request has its own
// connection, and each address keeps to one node.
type callers struct {
	http.Client
	bases []string
}

// call is one request of theirs.
type call struct {
	from, site   int // the number of its address and of its host
	path, cookie string
	post         bool
	patience     time.Duration // 5 s if 0
}

type sourceKey struct{}

func newCallers(bases []string) *callers {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		source, _ := ctx.Value(sourceKey{}).(net.IP)
		return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: source}}).DialContext(ctx, network, address)
	}
	return &callers{http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true}}, bases}
}

func siteName(n int) string { return fmt.Sprintf("site%d.test", n) }

func (cs *callers) call(c call) (v visit) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.patience, 5*time.Second))
	defer cancel()
	ctx = context.WithValue(ctx, sourceKey{}, net.IPv4(127, 1, byte(c.from/250), byte(1+c.from%250)))
	method, body := http.MethodGet, io.Reader(nil)
	if c.post {
		method, body = http.MethodPost, strings.NewReader("<methodCall/>")
	}
	request := must(http.NewRequestWithContext(ctx, method, cs.bases[c.from%len(cs.bases)]+c.path, body))
	request.Host = siteName(c.site)
	if c.cookie != "" {
		request.Header.Set("Cookie", c.cookie)
	}
	start := time.Now()
	defer func() { v.whole = time.Since(start) }()
	response, err := cs.Do(request)
	if err != nil {
		return v
	}
	defer response.Body.Close()
	v.size, err = io.Copy(io.Discard, response.Body)
	if err == nil {
		v.status = response.StatusCode
	}
	return v
}
