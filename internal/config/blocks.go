package config

import (
	"cmp"
	"embed"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/dustin/go-humanize"

	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/store/disk"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// StoreSettings identifies a store: blocks with equal ones share it.
type StoreSettings struct {
	MaxSize int64
	Redis   redis.Options // without a URL, the store is memory alone
	Disk    disk.Options  // without a directory, there is no disk tier
}

func (d *Disk) settings(c *checker) disk.Options {
	if d == nil {
		return disk.Options{}
	}
	if d.Directory == "off" || d.Directory == "on" {
		c.failf("disk", "%q is not a directory; write `disk` alone or `disk /var/cache/caddy`, or leave the line out", d.Directory)
	} else if size, err := humanize.ParseBytes(d.Directory); err == nil && size > 0 {
		c.failf("disk", "%q is a size, not a directory; write `disk { max_size %[1]s }` with max_size on its own line", d.Directory)
	}
	return disk.Options{
		Directory: cmp.Or(d.Directory, caddy.AppDataDir()),
		MaxSize:   c.size("disk max_size", d.MaxSize, 10e9, disk.MinSize, 1e15),
	}
}

// directory fills in a directory's placeholders, and makes it absolute.
func (c *checker) directory(option, text string) string {
	if text == "" {
		return ""
	}
	path, err := filepath.Abs(c.secret(option, text))
	if err != nil {
		c.failf(option, "%v; write an absolute path", err)
	}
	return path
}

func (o *Options) storeSettings(c *checker) StoreSettings {
	s := StoreSettings{MaxSize: c.size("max_size", o.MaxSize, 256e6, 64e3, 1e15), Disk: o.Disk.settings(c)}
	switch store := cmp.Or(o.Store, &Store{Type: "memory"}); store.Type {
	case "memory":
		if *store != (Store{Type: "memory"}) {
			c.failf("store memory", "it takes no settings; size it with max_size")
		}
	case "redis":
		s.Redis = redis.Options{
			URL:     store.URL,
			Prefix:  cmp.Or(store.Prefix, "breakwater:"),
			Timeout: c.positivePeriod("store redis timeout", store.Timeout, 100*time.Millisecond),
		}
		if store.URL == "" {
			c.failf("store redis", "the URL is missing; write `store redis redis://localhost:6379`")
		} else if !strings.Contains(store.URL, "{") {
			c.redisURL(store.URL)
		}
		if strings.ContainsAny(store.Prefix, "{}") {
			c.failf("store redis prefix", "braces would put every key on one Cluster node; write one such as `blog:`")
		}
	default:
		c.oneOf("store", store.Type, "memory", "redis")
	}
	return s
}

func (c *checker) redisURL(text string) {
	if text == "" {
		return
	}
	if err := redis.CheckURL(text); err != nil {
		c.failf("store redis", "%v", err)
	}
}

// BloomSettings is a Bloom block, parsed.
type BloomSettings struct {
	ids.Options
	Match     caddyhttp.RawMatcherSets
	ID        string
	Pattern   *regexp.Regexp
	RedisKeys []string
	Reject    int // 0 for the default
}

const pathID = "{http.request.uri.path}"

func (b *Bloom) settings(c *checker) BloomSettings {
	s := BloomSettings{
		Match:   b.Match,
		ID:      cmp.Or(b.ID, pathID),
		Pattern: c.regexp("pattern", b.Pattern),
		Reject:  c.count("reject", b.Reject, 0, 400, 599),
		Options: ids.Options{
			Capacity:  c.count("capacity", b.Capacity, 1_000_000, 1, ids.MaxIDs),
			ErrorRate: c.number("error_rate", b.ErrorRate, 0.001, 1e-9, 0.5),
			Refresh:   c.positivePeriod("refresh", b.Refresh, 5*time.Minute),
			Probe:     c.number("probe", b.Probe, 5, 0, 1e6),
		},
	}
	s.ByPath = s.ID == pathID
	c.placeholder("id", s.ID)
	for _, source := range b.Sources {
		switch parsed, err := url.Parse(source.Location); {
		case source.Type != "file" && source.Type != "url" && source.Type != "sitemap" && source.Type != "redisbloom":
			c.oneOf("source", source.Type, "file", "url", "sitemap", "redisbloom")
		case source.Location == "":
			c.failf("source "+source.Type, "the location is missing; write it after the type")
		case source.Type == "redisbloom":
			s.RedisKeys = append(s.RedisKeys, source.Location)
		case source.Type == "file" && ids.IsURL(source.Location):
			c.failf("source file", "that is a URL; write `source url`")
		case (source.Type == "url" || ids.IsURL(source.Location)) && (!ids.IsURL(source.Location) || err != nil || parsed.Host == ""):
			c.failf("source "+source.Type, "that is not a URL; write one such as https://example.com/ids.txt")
		default:
			s.Sources = append(s.Sources, ids.Source{Location: source.Location, Sitemap: source.Type == "sitemap"})
		}
	}
	return s
}

// PurgeSettings is a purge block, parsed.
type PurgeSettings struct {
	Allow        []netip.Prefix
	Token        string
	Path         string
	OnWrite      caddyhttp.RawMatcherSets
	TrimLocation *regexp.Regexp
}

// Open reports whether anybody may purge over the site's port.
func (p *PurgeSettings) Open() bool { return len(p.Allow) > 0 || p.Token != "" }

func (p *Purge) settings(c *checker) PurgeSettings {
	s := PurgeSettings{
		Token:        p.Token,
		Path:         strings.TrimRight(p.Path, "/"),
		OnWrite:      p.OnWrite,
		TrimLocation: c.regexp("purge trim_location", p.TrimLocation),
	}
	if p.Path != "" && (!strings.HasPrefix(s.Path, "/") || strings.Contains(s.Path, "*")) {
		c.failf("purge path", "%q is not a path prefix; write one such as /purge", p.Path)
	}
	for _, text := range p.Allow {
		ranges := []string{text}
		if text == "private_ranges" {
			ranges = caddyhttp.PrivateRangesCIDR()
		}
		for _, r := range ranges {
			prefix, err := caddyhttp.CIDRExpressionToPrefix(r)
			if err != nil {
				c.failf("purge allow", "%q is not an IP range; write one such as 127.0.0.1, 10.0.0.0/8 or private_ranges", r)
			}
			s.Allow = append(s.Allow, prefix)
		}
	}
	return s
}

// PresetNames lists the presets.
var PresetNames = []string{"wordpress", "typecho", "drupal", "mediawiki", "nextjs"}

//go:embed presets
var presets embed.FS

func presetText(name string) ([]byte, bool) {
	text, err := presets.ReadFile("presets/" + name + ".caddy")
	return text, err == nil
}

// Preset returns the Caddyfile block that a preset stands for, or nil.
func Preset(name string) []byte {
	text, _ := presetText(name)
	return text
}
