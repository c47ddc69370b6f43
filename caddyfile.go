package breakwater

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/config"
)

// parseDirective parses `cache [<matcher>] { ... }` in a site.
func parseDirective(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	p := parser{Dispenser: h.Dispenser, site: &h}
	if err := p.parse(); err != nil {
		return nil, err
	}
	var global config.Options
	if app, ok := h.Option("cache").(httpcaddyfile.App); ok {
		if err := caddy.StrictUnmarshalJSON(app.Value, &global); err != nil {
			return nil, err
		}
	}
	whole, err := complete(p.options, global)
	if err == nil {
		err = checkTogether(whole, h.State)
	}
	if err != nil {
		p.Reset()
		p.Next()
		return nil, p.WrapErr(err)
	}
	return &Handler{Options: p.options}, nil
}

// checkTogether finds the options that do not fit together while their line is
// still known. It lets a block pass that may inherit what it lacks from an earlier
// one; the app checks each block again once it knows which inherits from which.
func checkTogether(block config.Options, state map[string]any) error {
	earlier, _ := state["cache"].([]config.Options)
	err := block.CheckTogether()
	for i := len(earlier) - 1; i >= 0 && err != nil; i-- {
		if whole := block.Over(earlier[i]); whole.CheckTogether() == nil {
			block, err = whole, nil
		}
	}
	state["cache"] = append(earlier, block)
	return err
}

// parseGlobalOption parses the global `cache { ... }`.
func parseGlobalOption(d *caddyfile.Dispenser, earlier any) (any, error) {
	d.Next()
	if earlier != nil {
		return nil, d.Err("there is already a global cache block; join the two")
	}
	options, err := parseOutsideSite(d.NextSegment())
	return httpcaddyfile.App{Name: "cache", Value: caddyconfig.JSON(options, nil)}, err
}

// presetOptions returns what a preset stands for: nothing, if it is not one.
func presetOptions(name string) (config.Options, error) {
	text := config.Preset(name)
	if text == nil {
		return config.Options{}, nil
	}
	tokens, err := caddyfile.Tokenize(text, "preset "+name)
	if err != nil {
		return config.Options{}, err
	}
	return parseOutsideSite(tokens)
}

func parseOutsideSite(segment caddyfile.Segment) (config.Options, error) {
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&segment)
	p := parser{Dispenser: caddyfile.NewDispenser(segment)}
	err := p.parse()
	return p.options, err
}

// parser copies a block's words into Options. Whether they are good values is
// for Options.Check to say, which it asks after each line.
type parser struct {
	*caddyfile.Dispenser
	site    *httpcaddyfile.Helper // nil where there are no named matchers
	options config.Options
}

// syntax is a block's options, and how to read each.
type syntax map[string]option

type option struct {
	usage string
	// read takes the arguments, and reports whether they fit the usage.
	read func(args []string) bool
	// parse, if set, takes the option's tokens instead.
	parse func() error
}

func (p *parser) parse() error {
	p.Next()
	if p.NextArg() {
		return p.Errf("%q is not a matcher; options go in a block, such as `cache { ttl 1m }` with each on its own line", p.Val())
	}
	return p.block("cache", p.cacheSyntax())
}

func (p *parser) block(name string, options syntax) error {
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		word := p.Val()
		o, known := options[word]
		switch {
		case !known:
			return p.Errf("%q is not an option of %s;%s", word, name, config.Advise(word, slices.Sorted(maps.Keys(options))))
		case word == "preset" && p.options.Preset != "":
			return p.Err("preset: a block takes one; give each application a `cache` of its own, inside its `handle`")
		case o.parse != nil:
			if err := o.parse(); err != nil {
				return err
			}
		default:
			if args := p.RemainingArgs(); slices.Contains(args, "") || !o.read(args) || p.NextBlock(p.Nesting()) {
				return p.Errf("%s: write `%s`", word, strings.TrimSpace(word+" "+o.usage))
			}
		}
		if err := p.check(); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) check() error {
	if err := p.options.Check(); err != nil {
		return p.WrapErr(err)
	}
	return nil
}

func one[T ~string](usage string, field *T) option {
	return option{usage: usage, read: func(args []string) bool {
		if len(args) == 1 {
			*field = T(args[0])
		}
		return len(args) == 1
	}}
}

func list(usage string, field *[]string) option {
	return option{usage: usage, read: func(args []string) bool {
		*field = append(*field, args...)
		return len(args) > 0
	}}
}

func onOff(field **bool) option {
	return option{usage: "on|off", read: func(args []string) bool {
		value := strings.Join(args, " ")
		*field = new(value != "off")
		return value == "" || value == "on" || value == "off"
	}}
}

func (p *parser) cacheSyntax() syntax {
	o := &p.options
	return syntax{
		"preset": one(strings.Join(config.PresetNames, "|"), &o.Preset),
		"name":   one("<name>", &o.Name),

		"ttl":            {usage: "[<status>...] <duration>", read: p.readTTL},
		"negative_ttl":   {usage: "<duration>|off [force]", read: p.readNegativeTTL},
		"hot_ttl":        {usage: "<duration> [<hits>]", read: p.readHotTTL},
		"max_ttl":        one("<duration>|off", &o.MaxTTL),
		"jitter":         one("<percent>|<duration>|off", &o.Jitter),
		"early_refresh":  onOff(&o.EarlyRefresh),
		"heuristic":      one("<longest lifetime>", &o.Heuristic),
		"ignore_headers": list("<name>...", &o.IgnoreHeaders),
		"honor_client":   onOff(&o.HonorClient),

		"lock":          onOff(&o.Lock),
		"lock_age":      one("<duration>", &o.LockAge),
		"lock_timeout":  one("<duration>", &o.LockTimeout),
		"fetch_timeout": one("<duration>", &o.FetchTimeout),

		"use_stale":          list("<condition>...|off", &o.UseStale),
		"background_update":  onOff(&o.BackgroundUpdate),
		"max_stale":          one("<duration>|forever", &o.MaxStale),
		"max_stale_on_error": one("<duration>|forever", &o.MaxStaleOnError),
		"inactive":           one("<duration>", &o.Inactive),

		"origin_concurrency":   one("auto|<n>|unlimited", &o.OriginConcurrency),
		"degraded_concurrency": one("<n>", &o.DegradedConcurrency),
		"queue_timeout":        one("<duration>", &o.QueueTimeout),

		"bypass":                 {parse: p.parseBypass},
		"credentials":            one("private|shared|per_user", &o.Credentials),
		"post":                   p.matcher(&o.Post),
		"graphql":                p.matcher(&o.GraphQL),
		"ignore_request_headers": list("<name>...", &o.IgnoreRequestHeaders),
		"ignore_cookies":         list("<name>...", &o.IgnoreCookies),
		"bypass_cookies":         list("<name>...", &o.BypassCookies),
		"ignore_query":           {parse: p.parseIgnoreQuery},
		"sort_query":             onOff(&o.SortQuery),
		"key_headers":            list("<name>...", &o.KeyHeaders),
		"key_cookies":            list("<name>...", &o.KeyCookies),
		"key_extra":              list("<placeholder>...", &o.KeyExtra),
		"trust":                  list("<handler>...", &o.Trust),

		"compress":        list("<encoding>...|off", &o.Compress),
		"store":           {parse: p.parseStore},
		"disk":            {parse: p.parseDisk},
		"max_size":        one("<size>", &o.MaxSize),
		"max_object_size": one("<size>", &o.MaxObjectSize),

		"bloom": {parse: p.parseBloom},
		"purge": {parse: p.parsePurge},
	}
}

func (p *parser) readTTL(args []string) bool {
	if len(args) == 0 {
		return false
	}
	o, duration := &p.options, config.Value(args[len(args)-1])
	if len(args) == 1 {
		o.TTL = duration
	} else if o.StatusTTL == nil {
		o.StatusTTL = map[string]config.Value{}
	}
	for _, status := range args[:len(args)-1] {
		o.StatusTTL[status] = duration
	}
	return true
}

func (p *parser) readNegativeTTL(args []string) bool {
	p.options.ForceNegativeTTL = len(args) == 2 && args[1] == "force"
	if p.options.ForceNegativeTTL {
		args = args[:1]
	}
	return one("", &p.options.NegativeTTL).read(args)
}

func (p *parser) readHotTTL(args []string) bool {
	if len(args) == 2 {
		p.options.HotHits, args = config.Value(args[1]), args[:1]
	}
	return one("", &p.options.HotTTL).read(args)
}

func (p *parser) parseBypass() error {
	line := *p.Dispenser
	if slices.Equal(p.RemainingArgs(), []string{"off"}) {
		p.options.Bypass, p.options.BypassOff = nil, true
		return nil
	}
	*p.Dispenser = line
	return p.matcher(&p.options.Bypass).parse()
}

func (p *parser) parseIgnoreQuery() error {
	o, names, forward := &p.options, p.RemainingArgs(), false
	if len(names) == 0 || slices.Contains(names, "") {
		return p.Err("ignore_query: write `ignore_query <name>...`")
	}
	err := p.block("ignore_query", syntax{"forward": {read: func(args []string) bool {
		forward = true
		return len(args) == 0
	}}})
	if i := slices.Index(names, "off"); i >= 0 {
		o.IgnoreQuery, o.ForwardQuery, names = append(o.IgnoreQuery, "off"), nil, names[i+1:]
	}
	if forward {
		o.ForwardQuery = append(o.ForwardQuery, names...)
	} else {
		o.IgnoreQuery = append(o.IgnoreQuery, names...)
	}
	return err
}

func (p *parser) parseStore() error {
	s := &config.Store{}
	p.options.Store = s
	p.Args(&s.Type, &s.URL)
	if p.NextArg() {
		return p.Err("store: write `store memory` or `store redis <url>`")
	}
	if err := p.check(); err != nil {
		return err
	}
	return p.block("store", syntax{"prefix": one("<text>", &s.Prefix), "timeout": one("<duration>", &s.Timeout)})
}

func (p *parser) parseDisk() error {
	if p.options.Disk != nil {
		return p.Err("disk: a block takes one directory; leave out one of the lines")
	}
	d := &config.Disk{}
	p.options.Disk = d
	named := p.Args(&d.Directory)
	if p.NextArg() || named && d.Directory == "" {
		return p.Err("disk: write `disk [<directory>]`, with `max_size <size>` on its own line in a block after it")
	}
	if err := p.check(); err != nil {
		return err
	}
	return p.block("disk", syntax{"max_size": one("<size>", &d.MaxSize)})
}

func (p *parser) parseBloom() error {
	p.options.Bloom = append(p.options.Bloom, config.Bloom{})
	b := &p.options.Bloom[len(p.options.Bloom)-1]
	if p.CountRemainingArgs() > 0 {
		set, isToken, err := p.matcherToken()
		if err != nil {
			return err
		} else if !isToken || p.NextArg() {
			return p.Err("bloom: write `bloom [<path>|@<name>] { ... }`")
		} else if set != nil {
			b.Match = caddyhttp.RawMatcherSets{set}
		}
	}
	return p.block("bloom", syntax{
		"id":         one("<placeholder>", &b.ID),
		"pattern":    one("<regexp>", &b.Pattern),
		"capacity":   one("<n>", &b.Capacity),
		"error_rate": one("<p>", &b.ErrorRate),
		"refresh":    one("<duration>", &b.Refresh),
		"probe":      one("<misses per second>", &b.Probe),
		"reject":     one("<status>", &b.Reject),
		"source": {usage: "file|url|sitemap|redisbloom <location>", read: func(args []string) bool {
			if len(args) == 2 {
				b.Sources = append(b.Sources, config.Source{Type: args[0], Location: args[1]})
			}
			return len(args) == 2
		}},
	})
}

func (p *parser) parsePurge() error {
	if p.NextArg() {
		return p.Err("purge: write a block, such as `purge { allow 127.0.0.1 }` with each option on its own line")
	}
	if p.options.Purge == nil {
		p.options.Purge = &config.Purge{}
	}
	o := p.options.Purge
	return p.block("purge", syntax{
		"allow":         list("<ip range>...", &o.Allow),
		"token":         one("<secret>", &o.Token),
		"path":          one("<prefix>", &o.Path),
		"on_write":      p.matcher(&o.OnWrite),
		"trim_location": one("<regexp>", &o.TrimLocation),
	})
}

// matcher reads a matcher token, or a matcher written out as after `@name`.
func (p *parser) matcher(sets *caddyhttp.RawMatcherSets) option {
	return option{parse: func() error {
		name, line := p.Val(), *p.Dispenser
		set, isToken, err := p.matcherToken()
		if err == nil && !isToken {
			*p.Dispenser = line
			written := p.NewFromNextSegment()
			written.Next()
			set, err = caddyhttp.ParseCaddyfileNestedMatcherSet(written)
		}
		if err != nil {
			return fmt.Errorf("%s takes a /path, a @name or a matcher such as `path_regexp ^/a`: %w", name, err)
		} else if isToken && p.NextArg() || !isToken && len(set) == 0 {
			return p.Errf("%s: write one matcher on each line, such as `%s /path/*` or `%s @name`", name, name, name)
		}
		if set == nil {
			set = caddy.ModuleMap{}
		}
		*sets = append(*sets, set)
		return nil
	}}
}

func (p *parser) matcherToken() (set caddy.ModuleMap, isToken bool, err error) {
	site := p.site
	if site == nil {
		site = &httpcaddyfile.Helper{Dispenser: p.Dispenser}
	}
	set, isToken, err = site.MatcherToken()
	if err != nil {
		return nil, false, p.Errf("%v; define it in this site, or write the matcher out here", err)
	}
	return set, isToken, nil
}
