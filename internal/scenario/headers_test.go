package scenario

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/quic-go/quic-go/http3"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestUnknownRequestHeadersAreKeptApart(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m")
		for i, line := range []string{
			"X-User-Id: 1", "X-Tenant-Id: 1", "AccessKey: 1", "Origin: https://other.test", "Forwarded: host=other.test",
			"HX-Request: true", "Accept: application/json", `Surrogate-Capability: edge="ESI/1.0"`, "X-Original-URL: /admin",
		} {
			path := fmt.Sprint("/", i)
			name, value, _ := strings.Cut(line, ": ")
			c.Origin.Script(rig.Reply(200))
			c.Get(path, line).Is(200, "v1", "stored")
			assert.Equal(t, value, c.Origin.Last().Header.Get(name))
			c.Get(path).Is(200, "v2", "stored")
			c.Get(path, line+"2").Is(200, "v3", "stored")
			c.Get(path, line).Is(200, "v1", "hit")
		}
	})
}

var browsers = [][]string{
	{
		"User-Agent: Chrome", "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
		"Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-US,en;q=0.9", `Sec-CH-UA: "Chromium";v="140"`, "Sec-CH-UA-Mobile: ?0",
		"Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate", "Sec-Fetch-User: ?1", "Sec-Purpose: prefetch", "Upgrade-Insecure-Requests: 1", "Priority: u=0, i",
		"Cache-Control: max-age=0", "Cookie: _ga=1; __cf_bm=2",
	},
	{
		"User-Agent: Firefox", browser, "Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: de,en;q=0.5", "DNT: 1", "Sec-GPC: 1",
		"TE: trailers", "Alt-Used: example.com", "Referer: https://example.org/", "Connection: keep-alive",
	},
	{"User-Agent: Safari", browser, "Accept-Encoding: gzip, deflate, br", "Accept-Language: zh-CN,zh-Hans;q=0.9", "Sec-Fetch-Site: none"},
	{
		"User-Agent: Googlebot", "Accept: text/html,application/xhtml+xml,application/signed-exchange;v=b3,application/xml;q=0.9,*/*;q=0.8",
		"From: googlebot(at)googlebot.com", "AMP-Cache-Transform: google;v=\"1..8\"", "Accept-Encoding: gzip, deflate, br",
	},
}

// fronts are the lines that CDNs and load balancers add. A # differs in each request.
var fronts = map[string][]string{
	"Cloudflare": {"CF-Ray: #", "CF-Connecting-IP: 192.0.2.#", "CF-IPCountry: C#", `CF-Visitor: {"scheme":"https"}`, "CDN-Loop: cloudflare; loops=1"},
	"CloudFront": {"X-Amz-Cf-Id: #", "Via: 2.0 #.cloudfront.net", "CloudFront-Viewer-Country: C#", "CloudFront-Is-Mobile-Viewer: #", "CloudFront-Forwarded-Proto: https"},
	"AWS":        {"X-Amzn-Trace-Id: Root=#", "X-Forwarded-Port: 443"},
	"Google":     {"X-Cloud-Trace-Context: #", "Traceparent: #", "Via: 1.1 google", `Forwarded: for="192.0.2.#";proto=https`},
	"Azure":      {"X-Azure-Ref: #", "X-Azure-ClientIP: 192.0.2.#", "X-Azure-FDID: a", "X-AppGW-Trace-Id: #"},
	"Envoy":      {"X-Request-Id: #", "X-Envoy-External-Address: 192.0.2.#", "X-Envoy-Expected-Rq-Timeout-Ms: 1500#", "X-B3-TraceId: #", "X-B3-SpanId: #"},
}

func TestBrowsersAndCrawlersShareOneFetch(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m")
		for front, added := range fronts {
			for i, lines := range browsers {
				all := strings.Join(slices.Concat(lines, added, []string{"X-Forwarded-For: 192.0.2.#", "X-Forwarded-Proto: https"}), "\n")
				c.Get("/"+front, strings.Split(strings.ReplaceAll(all, "#", fmt.Sprint(i)), "\n")...).Is(200, "v1")
			}
		}
		assert.Equal(t, len(fronts), c.Origin.Count())
	})
}

func TestPageWithALanguageVariesByTheFirstOne(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m", rig.Reply(200, "Content-Language: de"))
		c.Get("/", "Accept-Language: de, en;q=0.5").Is(200, "v1", "stored")
		c.Get("/", "Accept-Language: en, de;q=0.5").Is(200, "v2", "fwd=vary-miss")
		c.Get("/", "Accept-Language: fr;q=0.1, DE").Is(200, "v1", "hit")
	})
}

func TestOneOffAgentsDoNotKeepTheCommonestOut(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 24h", rig.Echo("User-Agent", "Vary: User-Agent"))
		oneOffs := func(from int) {
			for i := range 40 {
				c.Get("/", fmt.Sprint("User-Agent: bot", from+i)).Is(200, fmt.Sprint("<bot", from+i, ">"))
			}
		}
		oneOffs(0)
		c.Get("/", "User-Agent: common").Is(200, "<common>", "stored")
		c.Get("/", "User-Agent: common").Is(200, "<common>", "hit")
		oneOffs(40)
		c.Get("/", "User-Agent: common").Is(200, "<common>", "hit")
	})
}

func TestHeaderThatEndsAllHitsIsNoticed(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m")
	for i := range 100 {
		c.Get("/", fmt.Sprint("X-Edge-Ref: ", i), fmt.Sprint("X-User-Id: ", i), fmt.Sprint("X-Plan: ", i%3))
	}
	assert.Equal(t, []string{"ignore_request_headers X-Edge-Ref  # if it does not change the page"}, fixes(c, "headers"))
	assert.Equal(t, 1, strings.Count(c.Log(), `"header":"X-Edge-Ref"`))
}

func TestMethodOverridePasses(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; ignore_request_headers *")
	c.Get("/").Is(200, "v1", "stored")
	c.Get("/", "X-HTTP-Method-Override: DELETE").Is(200, "v2", "detail=method")
}

func TestGetWithABodyOverHTTP3PoisonsNothing(t *testing.T) {
	c := rig.Start(t, "https://localhost:PORT { TLS; "+rig.ProxySite("ttl 1m")+" }", rig.Reply(200, private),
		func(w http.ResponseWriter, r *http.Request, _ string) {
			body, _ := io.ReadAll(r.Body)
			rig.Body(200, "<"+string(body)+">")(w, r, "")
		})
	quic := &http3.Transport{TLSClientConfig: &tls.Config{ServerName: "localhost", InsecureSkipVerify: true}}
	defer quic.Close()
	client := rig.NewClient(t, "https://"+servers.Loopback(c.Port))
	client.RoundTripper, client.Fields = quic, []string{fmt.Sprint("Host: localhost:", c.Port)}
	client.Get("/").Is(200, "v1", "detail=private")
	request, err := http.NewRequest("GET", client.URL("/"), io.MultiReader(strings.NewReader("poison")))
	require.NoError(t, err)
	request.Host = fmt.Sprint("localhost:", c.Port)
	response, err := quic.RoundTrip(request)
	require.NoError(t, err)
	io.Copy(io.Discard, response.Body)
	client.Get("/").Is(200, "<>")
}
