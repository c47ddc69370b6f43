package main

import (
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// What a path is compared with.
const (
	plainProxy = "Caddy, no cache"
	theFloor   = "the floor"
	noLimit    = "origin_concurrency unlimited"
	plainHit   = "a GET hit"
)

const bypass = "bypass /pass"

var (
	asForm, asJSON = []string{"Content-Type: application/x-www-form-urlencoded"}, []string{"Content-Type: application/json"}
	bearer         = []string{"Authorization: Bearer " + strings.Repeat("0123456789abcdef", 16)}

	form         = "page=1" + strings.Repeat("&tag=harbour-walls", 55)
	graphQLQuery = `{"operationName":"Post","variables":{"id":7},"query":"query Post($id: ID!) { post(id: $id) { ` +
		strings.Repeat("comments(first: 10) { id text author { id name } } ", 18) + `} }"}`
	graphQLAnswer = fixed(200, []byte(`{"data":{"text":"`+strings.Repeat("tide ", 196)+`"}}`), "Content-Type: application/json")
)

func runPaths() {
	t := &table{group: "paths", columns: append([]string{breakwater.name, batched.name, "Baseline", "Ratio", "Batched ratio", "The baseline is"}, names(peers)...)}
	refuse := "bloom {\nsource file " + servers.Write(running, servers.Dir(running), "ids", "/listed\n") + "\nprobe 0\n}"
	stale := firstThen(fixed(200, small, "Cache-Control: max-age=1, stale-while-revalidate=3600"), after(forever, ok))
	anew := load{path: "/", keys: fresh}
	for _, row := range []struct {
		against string
		speed
	}{
		{plainProxy, speed{"pass, 1 KB", setup{options: bypass}, ok, load{path: "/pass"}}},
		{plainProxy, speed{"pass, page", setup{options: bypass}, fixed(200, page), load{path: "/pass"}}},
		{plainProxy, speed{"private page, 1 KB", setup{}, fixed(200, small, "Cache-Control: private"), load{path: "/"}}},
		{plainProxy, speed{"stored miss, 1 KB", setup{}, ok, anew}},
		{plainProxy, speed{"stored miss, page", setup{}, fixed(200, page), anew}},
		{plainProxy, speed{"stored miss, page, gzip, with encode", setup{encode: true, compressed: true}, fixed(200, page), load{path: "/", keys: fresh, lines: gzipped}}},
		{plainProxy, speed{"stored miss, 1 KB, Redis store", setup{redis: true}, ok, anew}},
		{noLimit, speed{"origin limit, pass", setup{options: bypass}, ok, load{path: "/pass"}}},
		{noLimit, speed{"origin limit, stored miss", setup{}, ok, anew}},
		{theFloor, speed{"stale hit", setup{}, stale, load{path: "/"}}},
		{theFloor, speed{"negative hit", setup{}, fixed(404, small), load{path: "/", want: 404}}},
		{theFloor, speed{"refusal", setup{options: refuse}, fixed(404, small), load{path: "/", keys: fresh, want: 404}}},
		{theFloor, speed{"hit from Redis, 1 KB", setup{redis: true, megabytes: 1}, ok, load{path: "/", keys: 50_000}}},
		{plainHit, speed{"POST hit, 1 KB form", setup{options: "post /search"}, ok, load{path: "/search", lines: asForm, body: form}}},
		{plainHit, speed{"GraphQL hit, 1 KB query", setup{options: "graphql /graphql"}, graphQLAnswer, load{path: "/graphql", lines: asJSON, body: graphQLQuery}}},
		{plainHit, speed{"per-user hit, bearer token", setup{options: "credentials per_user"}, ok, load{path: "/", lines: bearer}}},
	} {
		t.row(row.name, func() []string {
			pinSelf("1")
			defer pinSelf("0,1")
			row.oneCore = true
			ours, wrapped, rivals := row.enter(breakwater), row.enter(batched), make([]*contender, len(peers))
			base, what := row.baselineOf(ours, row.against)
			if row.against != noLimit {
				rivals = row.enterPeers(peers, ours)
			}
			compare(row.name, append([]*contender{ours, wrapped, base}, rivals...)...)
			if row.against == plainHit {
				requireHits(row.name, ours, wrapped, base)
			}
			return append([]string{ours.rate(), wrapped.rate(), base.rate(), ours.over(base), wrapped.over(base), what}, peerCells(wrapped, rivals)...)
		})
	}
}

// baselineOf starts what a path is compared with, and says what that is.
func (row speed) baselineOf(ours *contender, against string) (*contender, string) {
	switch {
	case against == noLimit:
		row.options += "\n" + noLimit
	case *baseline != "":
		return row.enter(otherBuild), "the other build"
	case against == plainProxy:
		return row.enter(peer{"baseline", startPlainCaddy}), against
	case against == theFloor:
		return row.floorOf(ours), against
	case against == plainHit:
		row.options, row.load = "", load{path: row.path}
	}
	return row.enter(peer{"baseline", startBreakwater}), against
}
