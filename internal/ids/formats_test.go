package ids

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTablesAndJSONAreRead(t *testing.T) {
	const long = "9007199254740993" // a float64 cannot hold it
	for name, content := range map[string]string{
		"quoted":                "\"7\"\r\n\"" + long + "\"\r\n",
		"as floats":             "7.0\n" + long + ".0\n",
		"an empty column":       "7,\n" + long + ",\n,\n",
		"header":                "id,title\n7,Hello\n" + long + ",\"Two\nlines, \"\"quoted\"\"\"\n",
		"second column":         "\"Title\";\"ID\"\rHello;7\rWorld;" + long,
		"title, tabs":           "All posts\n\nslug\ttitle\n7\tHello\n" + long + "\t5\" disk\n",
		"psql":                  " id | title\n----+------\n 7 | Hello\n " + long + " | World\n",
		"single quotes":         "'7'\n'" + long + "'",
		"JSON":                  `[7,"` + long + `"]`,
		"JSON numbers, on rows": "[\n  7,\n  null,\n  " + long + "\n]\n",
		"JSON objects":          `[{"id": 7, "title": "Hello"}, {"id": ` + long + `}]`,
		"JSON Lines":            `{"slug": "7", "title": "Hello"}` + "\n" + `{"slug": "` + long + `"}`,
	} {
		l := newLoader(100, 1e-6, Source{Location: file(t, content)})
		require.NoError(t, l.Load(t.Context()), name)
		assert.Equal(t, [4]bool{true, true}, [4]bool{l.Has("7"), l.Has(long), l.Has("Hello"), l.Has("id")}, name)
	}
}

func TestIDsThatLookLikeOtherFormats(t *testing.T) {
	for content, want := range map[string][]string{
		"Paris\nWashington,_D.C.\nRome":    {"Paris", "Washington,_D.C."},
		"Paris\n\"Washington, D.C.\"\n":    {"Paris", "Washington, D.C."},
		"\"Heroes\"\n\"a \"\"b\"\"\"":      {`"Heroes"`, "Heroes", `a "b"`},
		"\"48.8,2.3\"\n51.5%2C0.1":         {"48.8,2.3", "51.5,0.1"},
		"New York\nLos Angeles":            {"New York", "Los Angeles"},
		"{0f8fad5b-d9cb}\n{7c9e6679-7425}": {"{0f8fad5b-d9cb}"},
		"[2024] review\n[draft]":           {"[2024] review", "[draft]"},
		"1.0\ncafe\u0301":                  {"1.0", "cafe\u0301", "caf\u00e9"},
		"id\nen\nde":                       {"id", "en"},
		"/news,1,a.html\n/news,2,b.html":   {"/news,1,a.html", "/news,2,b.html"},
		"/a;Hello, world\n/b;Yes, sir":     {"/a", "/b"},
		"http://a.test/a 2024\n/b 2025":    {"/a", "/b"},
	} {
		l := newLoader(100, 1e-6, Source{Location: file(t, content)})
		require.NoError(t, l.Load(t.Context()), content)
		for _, id := range want {
			assert.True(t, l.Has(id), "%s in %q", id, content)
		}
	}
}

// assertRefused serves a good source and then each bad one, which must fail with
// its cause and leave the good one's id in place.
func assertRefused(t *testing.T, sitemap bool, good, id string, causes map[string]string) {
	var body atomic.Value
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			fmt.Fprint(w, body.Load())
		}
	}))
	defer site.Close()
	l := newLoader(100, 1e-6, Source{site.URL + "/", sitemap})
	body.Store(good)
	require.NoError(t, l.Load(t.Context()))
	for content, cause := range causes {
		body.Store(content)
		assert.ErrorContains(t, l.Load(t.Context()), cause, "%.100s", content)
		assert.Contains(t, l.Status().Error, cause)
		require.True(t, l.Has(id), "%.100s", content)
	}
}

func TestWhatIsNoSitemapIsRefused(t *testing.T) {
	const sitemap = "<urlset><url><loc>http://a.test/2</loc></url></urlset>"
	assertRefused(t, true, "http://a.test/1\n/2", "/1", map[string]string{
		"Briefly unavailable for scheduled maintenance.":                    `line 1: "Briefly unavailable for scheduled maintenance." is not a URL`,
		"\r\nNotice: Undefined index in /a.php on line 3\n" + sitemap:       `line 2: "Notice: Undefined index in /a.php on line 3" is an error from PHP`,
		"<br />\n<b>Warning</b>: oops<br />\n" + sitemap:                    "line 1 has <br>",
		"http://a.test/2\nOut of memory":                                    "line 2",
		`{"error": "maintenance"}`:                                          "has no id",
		"<!-- back soon -->":                                                "not a sitemap",
		"<urlset><url><loc>a.test/2</loc></url></urlset>":                   "none of its URLs",
		"<sitemapindex><sitemap><loc>/blank</loc></sitemap></sitemapindex>": "/blank: it is empty",
	})
}

func TestWhatIsNoListIsRefused(t *testing.T) {
	assertRefused(t, false, "1\n2\n3", "1", map[string]string{
		"Down for maintenance.\nPlease come back soon.": "reads like a message",
		"Maintenance": "reads like a message",
		"2\r\n3\r\nFatal error: Out of memory in /a.php on line 9": "line 3: ",
		"id,n\n2,a\nFatal error: Oops in /a.php on line 9":         "line 3: ",
		"\n2,Hello\n3,World":              `line 2: "2,Hello" has several columns`,
		"2\tHello\n3\tWorld":              "line 1: ",
		"2 Hello\n3 World":                "more than an id",
		"id,slug\n2,hello":                `line 1: both "id" and "slug"`,
		"title,id\nHello, world,2":        "line 2: it has 3 cells",
		"id,title\n2,\"Hello\n3,World":    "line 3",
		"2\ncaf\xe9":                      "line 2: \"caf\\xe9\" is not UTF-8",
		"2\x00\n\x003\x00":                "not UTF-8",
		"[\n2,\n3,\n":                     "unexpected EOF",
		"[\n2,\n'3'\n]":                   "line 3 of its JSON",
		"[\n2,\n[3]\n]":                   "line 3 of its JSON",
		"[2, 3] [4]":                      "more follows",
		"// posts\n[2, 3]":                `"// posts" before its JSON`,
		"2\n9.00720E+15":                  "line 2: \"9.00720E+15\" is a number that a spreadsheet has rounded",
		"id\n":                            "apart from the header",
		"[]":                              "it is empty",
		`{"ids": [2, 3]}`:                 "bare array",
		`{"id": "9f", "error": "down"}`:   "one object",
		strings.Repeat("[", 1<<20):        "exceeded max depth",
		`["` + strings.Repeat("x", 1<<20): "over 64 KiB",
		"id,n\n2,\"" + strings.Repeat("x\n", 1<<20): "over 64 KiB",
	})
}

func TestSourceMustHaveAnIDThatFitsThePattern(t *testing.T) {
	l := newLoader(100, 1e-6, Source{Location: file(t, "hello\nworld")}, Source{Location: file(t, "id\n1")})
	l.Pattern = regexp.MustCompile(`^\d+$`)
	require.ErrorContains(t, l.Load(t.Context()), "none of its ids fits `pattern`; it starts with \"hello\"")
	l.Sources = l.Sources[1:]
	assert.NoError(t, l.Load(t.Context()))
}

func TestShortMessageReplacesNoLongList(t *testing.T) {
	var answer atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer.Load()) }))
	defer server.Close()
	l := newLoader(100, 1e-6, Source{Location: server.URL})
	answer.Store("a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk")
	require.NoError(t, l.Load(t.Context()))
	answer.Store("Maintenance\nBack soon")
	require.ErrorContains(t, l.Load(t.Context()), "reads like a message")
	assert.True(t, l.Has("k"))
	answer.Store("z\na")
	assert.NoError(t, l.Load(t.Context()))
}
