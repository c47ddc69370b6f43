package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// fromNginx says what to write for nginx's directives, less their proxy_ or
// fastcgi_ prefix, where the name does not simply carry over.
var fromNginx = map[string]string{
	"cache":              "leave it out: the `cache` block turns caching on",
	"cache_valid":        "write `ttl [<status>...] <duration>`, and `negative_ttl` for 404",
	"cache_path":         "write `disk <directory>` with `max_size` in its block, and `inactive`",
	"cache_key":          "the key has the URL already; add to it with `key_headers`, `key_cookies` or `key_extra`",
	"cache_bypass":       "write `bypass <matcher>` or `bypass_cookies`",
	"no_cache":           "write `bypass <matcher>` or `bypass_cookies`",
	"cache_revalidate":   "leave it out: refreshes are always conditional",
	"cache_min_uses":     "leave it out: the store keeps what is asked for most",
	"cache_methods":      "GET, HEAD and QUERY are cached; for POSTs that only read, write `post <matcher>`",
	"cache_convert_head": "leave it out: a HEAD is answered from the stored GET, or else goes to the origin as it is",
	"cache_purge":        "write a `purge` block",
}

// fromSouin is the same for Souin's options.
var fromSouin = map[string]string{
	"stale": "max_stale", "default_cache_control": "ttl", "key": "key_headers", "regex": "bypass", "redis": "store",
	"allowed_http_verbs": "post", "api": "purge", "max_cacheable_body_bytes": "max_object_size", "cache_name": "name",
}

// Advise says what to write instead of a word that is not one of the options.
func Advise(word string, options []string) string {
	for _, prefix := range []string{"proxy_", "fastcgi_", "uwsgi_", "scgi_"} {
		directive, isNginx := strings.CutPrefix(word, prefix)
		if !isNginx {
			continue
		}
		if advice, ok := fromNginx[directive]; ok {
			return " that is nginx's name: " + advice
		}
		if ours := strings.TrimPrefix(directive, "cache_"); slices.Contains(options, ours) {
			return fmt.Sprintf(" that is nginx's name: write `%s`", ours)
		}
	}
	if ours := fromSouin[word]; slices.Contains(options, ours) {
		return fmt.Sprintf(" that is Souin's name: see `%s`", ours)
	}
	if slip := didYouMean(word, options); slip != "" {
		return slip
	}
	return " the options are: " + strings.Join(options, ", ")
}

// didYouMean returns ` did you mean "x"?` for the candidate that word is a slip
// for, or "".
func didYouMean(word string, candidates []string) string {
	best, bestDistance := "", max(2, len(word)/3)+1
	for _, candidate := range candidates {
		if d := names.Distance(strings.ToLower(word), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" did you mean %q?", best)
}
