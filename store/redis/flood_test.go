package redis

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

var unrelated = flag.Int("unrelated", 3000, "how many unrelated URLs are purged; from 114,000, the log has its real size")

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may give another
	m.Run()
}

func TestUnrelatedPurgesCostNoPageInRedis(t *testing.T) {
	r, a, b := fleet(t)
	put(t, a, "/kept", "page", storetest.Tagged("t"))
	put(t, a, "/by-url", "page")
	put(t, a, "/by-tag", "page", storetest.Tagged("t u"))
	put(t, a, "/by-prefix/1", "page")
	require.NoError(t, a.Purge([]store.Purge{
		{Match: store.MatchURI, Value: "/by-url"}, {Match: store.MatchTag, Value: "u"}, {Match: store.MatchPrefix, Value: "/by-prefix/"},
	}))
	if *unrelated < 114_000 {
		a.redis.logBytes = 100 << 10
	}
	for i := 0; i < *unrelated; i += recordItems {
		var purges []store.Purge
		for j := range recordItems {
			purges = append(purges, store.PurgeOfURL("example.com", fmt.Sprint("/an/unrelated/page/", i+j))...)
		}
		require.NoError(t, a.Purge(purges))
	}
	barrier(t, b)
	size, _ := r.Do("MEMORY", "USAGE", "t:{log}", "SAMPLES", 0).Int()
	assert.Less(t, size, a.redis.logBytes*3/2)
	first, _ := a.redis.purges.readRange(t.Context(), "-", "+", 1)
	require.Greater(t, first[0].seq, uint64(2), "the log has been trimmed")
	servers.Until(t, "the history is saved", func() bool { return a.redis.purges.loadHistory(first[0].logID).Floor == 0 })
	saved, _ := r.Do("STRLEN", a.redis.historyKey()).Int()
	t.Logf("the log takes %d bytes, and the history %d", size, saved)

	for _, m := range []*member{b, node(t, r.URL(), "t:")} {
		assert.Equal(t, "page", state(t, m, "/kept"))
		assert.Empty(t, state(t, m, "/by-url")+state(t, m, "/by-tag")+state(t, m, "/by-prefix/1"))
	}
	r.Do("SET", a.redis.historyKey(), "junk")
	assert.Empty(t, state(t, node(t, r.URL(), "t:"), "/by-url"))
}

func numbered(seq uint64, purges ...store.Purge) logged {
	return logged{cursor{logID{1, seq}, "n"}, record{Purges: convert(purges, toWire)}}
}

// A history must answer as the exact log does, also after it has been saved and read.
func TestHistoryAgreesWithTheLog(t *testing.T) {
	text := rapid.SampledFrom([]string{"/", "/a", "/ab", "/\xff", "/a" + strings.Repeat("é", 200)})
	anyPurge := rapid.Custom(func(t *rapid.T) store.Purge {
		return store.Purge{
			Match: rapid.SampledFrom([]store.Match{store.MatchURI, store.MatchPrefix, store.MatchTag}).Draw(t, "match"),
			Host:  rapid.SampledFrom([]string{"", "example.com", "other"}).Draw(t, "host"),
			Value: text.Draw(t, "value"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		exact, h := purgelog.New(0), newHistory(logID{1, 0})
		for _, p := range rapid.SliceOfN(anyPurge, 1, 8).Draw(t, "purges") {
			require.NoError(t, exact.Append([]store.Purge{p}))
			r := numbered(exact.Head(), p)
			r.record = decodeRecord(string(r.encode()))
			h.add(r.seq, r)
			if rapid.Bool().Draw(t, "saved") {
				saved, err := json.Marshal(h.snapshot())
				require.NoError(t, err)
				h, err = decodeHistory(saved)
				require.NoError(t, err)
			}
		}
		key, tags := storetest.Key(text.Draw(t, "uri")), text.Draw(t, "tag")+" x"
		since := rapid.Uint64Range(0, exact.Head()).Draw(t, "since")
		want, _ := exact.Since(since, key, tags)
		assert.Equal(t, want, h.purgedSince(since, key, tags))
	})
}

func TestHistoryIsBoundedAndForgetsSafely(t *testing.T) {
	for match, size := range map[store.Match]int{store.MatchURI: 2 * segmentSize, store.MatchPrefix: 1000} {
		h, records := newHistory(logID{1, 0}), uint64(size/recordItems)
		add := func(seq uint64) {
			purges := make([]store.Purge, recordItems)
			for i := range purges {
				purges[i] = store.Purge{Match: match, Value: fmt.Sprintf("/%d/%d/", seq, i)}
			}
			h.add(seq, numbered(seq, purges...))
		}
		for seq := range records {
			add(seq + 1)
		}
		assert.False(t, h.purgedSince(0, storetest.Key("/kept"), ""), match)
		assert.True(t, h.purgedSince(1, storetest.Key("/2/0/"), ""), match)
		assert.False(t, h.purgedSince(2, storetest.Key("/2/0/"), ""), match)
		for i := range uint64(2 * maxSegments) {
			add(records + (i+1)*(offsetMask-1)) // so far apart that they fill a segment
		}
		assert.Positive(t, h.Floor, match)
		assert.True(t, h.purgedSince(0, storetest.Key("/1/0/"), ""), match)
		assert.False(t, h.purgedSince(h.Floor, storetest.Key("/kept"), ""), match)
		assert.LessOrEqual(t, len(h.Segments), maxSegments)
		assert.LessOrEqual(t, h.broadBytes, maxBroadBytes)
	}
}

func TestAnyURLIsPurgedExactlyAndByASmallRecord(t *testing.T) {
	r, a, b := fleet(t)
	long := "/" + strings.Repeat("é", 4000)
	for _, uri := range []string{long, "/\xff"} {
		put(t, b, uri, "page")
		put(t, b, uri+"\xfe", "page")
		a.Invalidate("example.com", uri)
		barrier(t, b)
		for _, m := range []*member{a, b} {
			assert.Equal(t, [2]string{"", "page"}, [2]string{state(t, m, uri), state(t, m, uri+"\xfe")})
		}
	}
	assert.Less(t, len(fmt.Sprint(r.Do("XRANGE", "t:{log}", "-", "+").Val())), 1500)

	// Earlier releases read only these fields.
	var released struct {
		Purges []struct{ Match, Value, Host string }
	}
	require.NoError(t, json.Unmarshal(numbered(1, store.PurgeOfURL("h", long)...).encode(), &released))
	p := released.Purges[0]
	assert.True(t, p.Match == "prefix" && p.Host == "h" && len(p.Value) > 120 && strings.HasPrefix(long, p.Value), p)
}

func TestRecordThatANodeCannotReadPurgesAllItCouldMean(t *testing.T) {
	for text, want := range map[string]string{
		`{"purges":[{"match":"uri","host":"example.com","value":"/other"}]}`: "page",
		`{"purges":[{"match":"future","host":"example.com","value":"x"}]}`:   "",
		`{"purges":[{"match":"unheard-of","host":"other","value":"x"}]}`:     "page",
		`{"purges":[{"value":"x"}]}`:                                         "",
		`{"purges":7}`:                                                       "",
	} {
		r, a, b := fleet(t)
		put(t, a, "/", "page")
		epoch, seq := a.redis.purges.head()
		r.Do("XADD", "t:{log}", logID{epoch, seq + 1}.String(), "nonce", "n", "record", text)
		r.Do("PUBLISH", "t:events", "L") // as an earlier release announces it
		for _, m := range []*member{a, b} {
			barrier(t, m)
			assert.Equal(t, want, state(t, m, "/"), text)
		}
	}
}

func TestStrangersDuringAnOutagePurgeOnlyTheirOwnURLs(t *testing.T) {
	r, a, _ := fleet(t)
	put(t, a, "/a", "page")
	cut, restore := cutOff(t, r)
	cut.Invalidate("example.com", "/mine")
	for i := range 400 {
		uri := fmt.Sprint("/", i, strings.Repeat("x", 8000))
		require.NoError(t, cut.Put(storetest.Page(cut, uri, "page")))
		cut.Invalidate("example.com", uri)
	}
	restore()
	barrier(t, a)
	assert.Equal(t, []string{"", "page", "page"}, []string{state(t, cut, "/mine"), state(t, cut, "/other"), state(t, a, "/a")})
}

func TestFullBacklogDropsNoPurgeAndWidensNoWrite(t *testing.T) {
	var b backlog
	big := strings.Repeat("x", 1<<20)
	dropped := false
	for i := range 2 * maxBacklog / len(big) {
		name := fmt.Sprint(i, big)
		dropped = b.add([]record{
			{Purges: convert(store.PurgeOfURL(name, "/"), toWire), Writes: true},
			{IDs: &IDs{URLs: []string{name}}},
			{Purges: []wirePurge{{Plain: store.Purge{Match: store.MatchTag, Host: "tagged", Value: name}}}},
		})
	}
	assert.True(t, dropped)
	assert.Less(t, b.purges.bytes+b.writes.bytes+b.idBytes, 3*maxBacklog)
	var broad []store.Purge
	for _, r := range slices.Concat(b.purges.records(false), b.writes.records(true)) {
		broad = append(broad, slices.DeleteFunc(convert(r.Purges, wirePurge.purge), func(p store.Purge) bool { return p.Match != store.MatchAll })...)
	}
	assert.Equal(t, []store.Purge{{Match: store.MatchAll, Host: "tagged"}}, broad)
}
