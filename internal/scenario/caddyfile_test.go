package scenario

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func validate(config []byte) error {
	var parsed caddy.Config
	if err := json.Unmarshal(config, &parsed); err != nil {
		return err
	}
	return caddy.Validate(&parsed)
}

func TestMistakesNameTheLineAndTheFix(t *testing.T) {
	for line, fix := range map[string]string{
		"tll 1m":                          `did you mean "ttl"?`,
		"lock_timout 1s":                  `did you mean "lock_timeout"?`,
		"frobnicate":                      "the options are: background_update,",
		"proxy_cache_lock on":             "nginx's name: write `lock`",
		"fastcgi_cache_use_stale error":   "write `use_stale`",
		"proxy_cache_valid 200 1m":        "write `ttl",
		"proxy_ignore_headers Expires":    "write `ignore_headers`",
		"stale 1h":                        "Souin's name: see `max_stale`",
		"ttl":                             "write `ttl [<status>...] <duration>`",
		"ttl 60":                          "add a unit, such as 60s",
		"ttl soon":                        "such as 90s, 1h or 7d",
		"ttl -1s":                         "not a duration",
		"ttl 1m 200":                      "ttl: ",
		"ttl any 1m":                      "classes such as 3xx",
		`ttl ""`:                          "write `ttl",
		"negative_ttl 1m forced":          "[force]",
		"negative_ttl off force":          "force needs a lifetime",
		"max_stale never":                 "or forever",
		"max_size lots":                   "such as 256MB",
		"max_size 256":                    "with its unit",
		"lock yes":                        "`lock on|off`",
		"lock_age 0":                      "at least 1ms",
		"jitter 150%":                     "from 0 to 100",
		"use_stale updatng":               `did you mean "updating"?`,
		"use_stale off error":             "off (alone)",
		"compress deflate":                "br, zstd, gzip",
		"ignore_headers Vary":             "Cache-Control, Expires, Set-Cookie",
		"origin_concurrency 0":            "a whole number from 1",
		"trust templatess":                `did you mean "templates"?`,
		"bypass_cookies ^wp_.*":           "with * for any text",
		"bypass cache_field path account": "start it with /",
		"key_extra host":                  "in braces",
		"key_headers X-A,X-B":             "separated by spaces",
		"key_cookies lang=fr":             "names alone",
		"ttl 206 1m":                      "never stored",
		"bypass admin":                    "takes a /path",
		"bypass @nope":                    "define it in this site",
		"bypass":                          "one matcher on each line",
		"bypass /a /b":                    "one matcher on each line",
		"preset wordpres":                 `did you mean "wordpress"?`,
		"store disk":                      "memory, redis",
		"store redis":                     "the URL is missing",
		"store redis localhost:6379":      "must start with redis://",
		"store redis redis+sentinel://a":  "add ?master_name=",
		"store redis redis://:pa%ss@a":    "percent-encoded",
	} {
		_, err := rig.Adapt(":8080 {\n cache {\n  ttl 1m\n  " + line + "\n }\n}\n")
		require.ErrorContains(t, err, fix, line)
		assert.ErrorContains(t, err, "Caddyfile:4", line)
		assert.NotContains(t, err.Error(), "pa%ss")
	}
}

func TestMistakesInBlocks(t *testing.T) {
	for options, fix := range map[string]string{
		"bloom { pattern ( }":                   "regular expression in Go's syntax, such as ^[0-9]+$, at Caddyfile:4",
		"bloom { sorce file a }":                `did you mean "source"?, at Caddyfile:4`,
		"bloom { source url a.txt }":            "that is not a URL",
		"bloom { error_rate 1 }":                "a number from",
		"bloom { probe 0 }":                     "add a `source`",
		"bloom { source redisbloom k }":         "add `store redis <url>`",
		"purge { allow localhost }":             "private_ranges, at Caddyfile:4",
		"purge { path /purge }":                 "nobody may purge",
		"max_size 10MB; max_object_size 8MB":    "raise max_size",
		"preset wordpress; preset drupal":       "a block takes one",
		"hot_ttl 1h":                            "add a line such as `ttl 1m`",
		"store redis redis://a { prefix {x}: }": "braces",
		"ttl 1m { other }":                      "write `ttl",
	} {
		_, err := rig.Adapt(rig.Unfold(":8080 { cache { " + options + " } }\n"))
		assert.ErrorContains(t, err, fix, options)
	}
	_, err := rig.Adapt(rig.Unfold("{ cache { tll 1m } }\n"))
	assert.ErrorContains(t, err, `did you mean "ttl"?, at Caddyfile:3`)
}

func TestJSONIsCheckedToo(t *testing.T) {
	for options, fix := range map[string]string{
		`"ttl": "soon"`: "not a duration",
		`"ttl": 60`:     `such as "60s"`,
		`"tll": "1m"`:   "unknown field",
		`"store": {"type": "redis", "url": "{env.NOT_SET}"}`: "set it before starting Caddy",
		`"purge": {"token": "{env.NOT_SET}"}`:                "set it before starting Caddy",
	} {
		config := `{"apps": {"http": {"servers": {"s": {"listen": [":8080"], "routes": [{"handle": [{"handler": "cache", ` + options + `}]}]}}}}}`
		assert.ErrorContains(t, validate([]byte(config)), fix)
	}
}

func TestCaddyfileAsPeopleSaveIt(t *testing.T) {
	clean := rig.Unfold("{ cache { ttl 1m } }\n:8080 { cache { preset wordpress; bloom /p/* { id {path.1} } } }\n")
	want, err := rig.Adapt(clean)
	require.NoError(t, err)
	got, err := rig.Adapt("\ufeff" + strings.ReplaceAll(clean, "\n", "  \r\n\r\n\t"))
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))
}

func TestBlockBeatsPresetBeatsGlobal(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Global = "cache { ttl 2h; jitter off; ignore_cookies a; bypass /global }"
	c.Run(`handle /1 { cache; respond 1 }; handle /2 { cache { preset drupal }; respond 2 }; handle /3 { cache { ttl 3h; preset typecho; ignore_cookies b }; respond 3 }
		handle /global { cache; respond 4 }; handle /off { respond 5 }`)
	for path, lifetime := range map[string]int64{"/1": 7200, "/2": 600, "/3": 10800} {
		c.Get(path, "Cookie: a=1").Is(200, "", "stored")
		assert.Equal(t, lifetime, c.Inspect(path).Variants[0].Lifetime)
	}
	c.Get("/3", "Cookie: a=1; b=1").Is(200, "", "hit")
	c.Get("/3", "Cookie: 9f__typecho_authCode=1").Is(200, "", "bypass-cookie")
	c.Get("/2", "Cookie: SSESS9f=1").Is(200, "", "bypass-cookie")
	c.Get("/global").Is(200, "", "detail=bypass")
	c.Get("/off").Has("Cache-Status:")
}

func FuzzCaddyfile(f *testing.F) {
	f.Add("ttl 3xx 1m; store redis redis://a { prefix b }; bloom /a { probe 1 }; bypass { not path /a }; purge { allow ::1 }; max_size 1GiB; jitter 5%")
	f.Fuzz(func(t *testing.T, options string) {
		if strings.Contains(options, "import") || strings.Contains(options, "{$") {
			t.Skip() // Caddy would read files or the environment
		}
		config, err := rig.Adapt(rig.Unfold(":8080 { cache { " + options + " } }\n"))
		assert.True(t, err != nil || json.Valid(config))
	})
}
