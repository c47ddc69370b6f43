package scenario

import (
	"cmp"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// signed serves only requests with a signature that starts with "ok".
func signed(refusal int) rig.Step {
	return func(w http.ResponseWriter, r *http.Request, version string) {
		if signature := r.URL.Query().Get("X-Amz-Signature"); len(signature) < 2 || signature[:2] != "ok" {
			rig.Reply(refusal, aMinute)(w, r, version)
		} else if r.URL.Path == "/moved" {
			rig.Reply(301, "Location: /new?"+r.URL.RawQuery)(w, r, version)
		} else {
			rig.Reply(200)(w, r, version)
		}
	}
}

const forwardsSignatures = "ttl 1m; ignore_query tracking; ignore_query X-Amz-* { forward }"

func TestForwardedParametersReachTheOriginButNotTheKey(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, forwardsSignatures+"; background_update off", signed(403))
		c.Get("/a?v=1&X-Amz-Signature=ok1").Is(200, "v1", "stored")
		c.Get("/a?v=1&X-Amz-Signature=ok2&utm_source=x").Is(200, "v1", "hit")
		c.Get("/a?v=1&X-Amz-Signature=false").Is(200, "v1", "hit")
		c.Get("/a?v=2&X-Amz-Signature=ok1").Is(200, "v2", "stored")

		c.Purge(`{"urls": ["` + c.URL("/a?v=1&X-Amz-Signature=any") + `"], "soft": true}`)
		c.Get("/a?v=1&X-Amz-Signature=false").Is(403, "v3")
		assert.Len(t, c.Inspect("/a?v=1").Variants, 1, "a false signature removed the page")
		c.Get("/a?v=1&utm_source=x&X-Amz-Signature=ok3").Is(200, "v4", "stored")
		assert.Equal(t, "v=1&X-Amz-Signature=ok3", c.Origin.Last().URL.RawQuery)

		c.Get("/moved?X-Amz-Signature=ok1").Is(301, "").Has("Location: /new?X-Amz-Signature=ok1")
		c.Get("/moved?X-Amz-Signature=ok2").Is(301, "").Has("Location: /new?X-Amz-Signature=ok2")
		c.Get("/moved").Is(403, "")
	})
}

func TestARefusedSignatureDoesNotAnswerAValidOne(t *testing.T) {
	for _, refusal := range []int{403, 404} {
		gate := rig.NewGate()
		c := rig.Proxy(t, forwardsSignatures, gate.Then(signed(refusal)))
		wrong := c.Crowd(1, "/a?X-Amz-Signature=false")
		c.Origin.AwaitCount(1)
		right := c.Crowd(3, "/a?X-Amz-Signature=ok#")
		c.AwaitWaiters(4)
		gate.Open()
		wrong.Are(refusal, "")
		right.Are(200, "")
		if refusal == 403 {
			assert.Equal(t, 2, c.Origin.Count())
		}

		c.Get("/b").Is(refusal, "v1", "stored")
		c.Get("/b?X-Amz-Signature=ok1").Is(200, "v2", "stored")
		c.Get("/b?X-Amz-Signature=ok2").Is(200, "v2", "hit")
	}
}

func TestARefusalWithoutASignatureRemovesThePage(t *testing.T) {
	c := rig.Proxy(t, forwardsSignatures+"; background_update off", rig.Reply(200), rig.Reply(403))
	c.Get("/").Is(200, "v1")
	c.Purge(`{"urls": ["/"], "soft": true}`)
	c.Get("/").Is(403, "v2")
	assert.Empty(t, c.Inspect("/").Variants)
}

func TestNoVarySearch(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, "rewrite /php/* /index.php?route={path}&{query}; "+rig.ProxySite(perUser))
		for i, row := range []struct{ field, first, same, other, prefix, user string }{
			{field: `params=("utm" "a+b")`, first: "id=1&utm=x", same: "a%20b=1&id=1", other: "id=2&utm=x"},
			{field: `params=("utm")`, first: "", same: "utm=1", other: "id=1"},
			{field: `params=("utm")`, first: "utm=1", same: "", other: "UTM=1"},
			{field: "key-order", first: "b=1&a=2", same: "a=2&b=1", other: "a=1&b=2"},
			{field: "key-order", first: "a=1&b=1&a=2", same: "b=1&a=1&a=2", other: "a=2&a=1&b=1"},
			{field: `except=("id")`, first: "id=1&x=1", same: "y=2&id=1", other: "x=1"},
			{field: `params, except=("id")`, first: "id=1&x=1", same: "id=1", other: "id=2&x=1"},
			{field: `except=("id")`, first: "id=1&x=1", same: "id=1&x=2", other: "id=2", prefix: "/php"},
			{field: `params=("utm")`, first: "utm=1", same: "utm=2", other: "id=1", user: alice},
		} {
			c.Origin.Script(rig.Reply(200, "No-Vary-Search: "+row.field))
			get := func(query string) *rig.Response {
				return c.Get(fmt.Sprint(row.prefix, "/", i, map[bool]string{true: "?"}[query != ""], query), cmp.Or(row.user, "User-Agent: a"))
			}
			get(row.first).Is(200, "v1", "stored")
			assert.Contains(t, c.Origin.Last().URL.RawQuery, row.first)
			get(row.same).Is(200, "v1", "hit")
			get(row.other).Is(200, "v2", "stored")
			get(row.first).Is(200, "v1", "hit")
		}
		c.Get("/8?utm=1", bob).Is(200, "v3", "stored")
	})
}

func TestAPurgeReachesEveryEquivalentURL(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m", rig.Reply(200, `No-Vary-Search: params=("utm")`))
		c.Get("/?id=1&utm=1").Is(200, "v1")
		c.Purge(`{"urls": ["` + c.URL("/?id=1") + `"]}`)
		c.Get("/?id=1&utm=1").Is(200, "v2")
		c.Purge(`{"urls": ["` + c.URL("/?id=1&utm=2") + `"]}`)
		c.Get("/?id=1").Is(200, "v3")
		c.Send("POST", "/?id=1&utm=3", "").Is(200, "v4")
		c.Get("/?id=1&utm=1").Is(200, "v5")
	})
}

func TestOnlyAResponseWithTheRuleStandsForOtherURLs(t *testing.T) {
	const rule = `No-Vary-Search: except=("id")`
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, rule), rig.Reply(404))
	c.Get("/?id=1&x=1").Is(200, "v1")
	c.Get("/?id=2&x=1").Is(404, "v2", "detail=query-matters")
	c.Get("/?id=2&x=1").Is(404, "v3", "stored")
	c.Origin.Script(rig.Reply(200))
	c.Get("/?id=2").Is(200, "v4", "stored")
	c.Get("/?id=2&x=2").Is(200, "v5", "stored")

	c.Origin.Script(rig.Reply(200, "No-Vary-Search: params", rule[:16]+`except=("id")`))
	c.Get("/lines?id=1").Is(200, "v1")
	c.Get("/lines?id=2").Is(200, "v2")
	c.Get("/lines?id=2&x=1").Is(200, "v2", "hit")
}

func TestNoVarySearchDoesNotOverruleARoute(t *testing.T) {
	c := rig.Start(t, "@next query v=2; respond @next next; "+rig.ProxySite("ttl 1m"), rig.Reply(200, "No-Vary-Search: except=()"))
	c.Get("/").Is(200, "v1")
	c.Get("/?v=2").Is(200, "next")
}

func TestFieldsAboutOneExchangeAreNotReplayed(t *testing.T) {
	fields := []string{"RateLimit", "RateLimit-Remaining", "X-RateLimit-Reset", "X-Rate-Limit-Limit", "X-Request-Id", "X-Amzn-RequestId",
		"X-Correlation-Id", "Traceparent", "Server-Timing", "X-Runtime"}
	var present, absent []string
	for _, name := range fields {
		present, absent = append(present, name+": 1"), append(absent, name+":")
	}
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, "ttl 1m", gate.Then(rig.Reply(200, append(present, "X-Total-Count: 7")...)))
		owner := c.Crowd(1, "/")
		c.Origin.AwaitCount(1)
		waiter := c.Crowd(1, "/")
		c.AwaitWaiters(2)
		gate.Open()
		owner.Wait()[0].Is(200, "v1", "stored").Has(present...)
		waiter.Wait()[0].Is(200, "v1", "collapsed").Has(absent...)
		c.Get("/").Is(200, "v1", "hit").Has(absent...).Has("X-Total-Count: 7")
	})
}
