package admin

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// BloomRequest is the body of POST /cache/bloom.
type BloomRequest struct {
	Action string   `json:"action,omitempty"` // add (the default), test or reload
	Name   string   `json:"name,omitempty"`   // of a cache block; empty for all
	IDs    []string `json:"ids,omitempty"`    // ids, or whole URLs
}

// BloomResult is the answer to a BloomRequest.
type BloomResult struct {
	Added   int             `json:"added,omitempty"`
	Known   map[string]bool `json:"known,omitempty"`
	Loaded  []ids.Status    `json:"loaded,omitempty"`
	Pending bool            `json:"pending,omitempty"` // Redis is down; other nodes get the ids when it returns
}

func serveBloom(b Backend, r *http.Request) (any, error) {
	var request BloomRequest
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	filters, err := filtersNamed(b, request.Name)
	if err != nil {
		return nil, err
	}
	if request.Action == "reload" {
		return reload(r, filters)
	}
	if len(request.IDs) == 0 || len(request.IDs) > purge.MaxItems {
		return nil, fmt.Errorf(`give from 1 to %d "ids"`, purge.MaxItems)
	}
	result, known := BloomResult{Known: map[string]bool{}}, redis.IDs{Name: request.Name}
	for _, text := range request.IDs {
		forms, err := idsIn(strings.TrimSpace(text), filters)
		if err != nil {
			return nil, err
		}
		known.IDs = append(known.IDs, forms...)
		if request.Action == "test" {
			result.Known[text] = slices.ContainsFunc(filters, func(f Filter) bool { return slices.ContainsFunc(forms, f.Knows) })
		}
	}
	switch request.Action {
	case "", "add":
		return BloomResult{Added: len(request.IDs), Pending: b.AddIDs(known) != nil}, nil
	case "test":
		return result, nil
	}
	return nil, fmt.Errorf("%q is not an action; write add, test or reload", request.Action)
}

func filtersNamed(b Backend, name string) ([]Filter, error) {
	var filters []Filter
	var names []string
	for _, block := range b.Blocks() {
		if len(block.Filters) > 0 {
			names = append(names, block.Name)
		}
		if name == "" || name == block.Name {
			filters = append(filters, block.Filters...)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("the running config has no `bloom` block")
	} else if len(filters) == 0 {
		return nil, fmt.Errorf("no cache named %q has a `bloom` block; these do: %s", name, strings.Join(names, ", "))
	}
	return filters, nil
}

// idsIn returns the ids that text would stand for as a line of a source.
func idsIn(text string, filters []Filter) (forms []string, err error) {
	if text == "" || len(text) > purge.MaxItemLength {
		return nil, fmt.Errorf("an id must have from 1 to %d bytes", purge.MaxItemLength)
	}
	for _, f := range filters {
		forms = append(forms, ids.Forms(text, f.IDOf)...)
	}
	if len(forms) == 0 {
		return nil, fmt.Errorf("no guard covers %q", text)
	}
	slices.Sort(forms)
	return slices.Compact(forms), nil
}

func reload(r *http.Request, filters []Filter) (result BloomResult, err error) {
	for _, f := range filters {
		err = errors.Join(err, f.Loader.Load(r.Context()))
		for _, key := range f.Loader.Redis {
			_ = key.Check() // the status has the result
		}
		result.Loaded = append(result.Loaded, f.Loader.Status())
	}
	if err != nil {
		return result, caddy.APIError{HTTPStatus: http.StatusBadGateway, Err: fmt.Errorf("kept the old ids: %w", err)}
	}
	return result, nil
}

const bloomTopic = "absent ids"

func checkFilters(filters []Filter) (findings []Finding) {
	if len(filters) == 0 {
		return []Finding{gap(bloomTopic, "bloom", "A flood of different missing pages reaches the origin in full.")}
	}
	for _, f := range filters {
		findings = append(findings, checkFilter(f)...)
	}
	return findings
}

func checkFilter(f Filter) []Finding {
	status, gaps := f.Loader.Status(), checkRedisFilters(f.Loader.Redis)
	switch {
	case status.Error != "":
		return append(gaps, gap(bloomTopic, "mend the source, then run: caddy cache bloom reload", "A source failed: %s", status.Error))
	case !f.Loader.Ready():
		return append(gaps, gap(bloomTopic, "caddy cache bloom reload", "The ids have not loaded yet, so all pass."))
	case len(gaps) > 0:
		return gaps
	}
	inRedis := ""
	if len(f.Settings.RedisKeys) > 0 {
		inRedis = " besides those in Redis"
	}
	return []Finding{fine(bloomTopic, "A Bloom guard lists %d ids%s, and lets %v unknown ones a second miss.", status.IDs, inRedis, f.Settings.Probe)}
}

// checkRedisFilters asks Redis now, since no request may have done so lately.
func checkRedisFilters(filters []*ids.RedisFilter) (gaps []Finding) {
	for _, f := range filters {
		err := f.Check()
		if problem, ok := errors.AsType[*redis.BloomError](err); ok {
			gaps = append(gaps, gap(bloomTopic, problem.Fix, "Every id passes, because %s.", problem.Cause))
		} else if err != nil {
			gaps = append(gaps, gap(bloomTopic, "bring Redis back", "Every id passes, because Redis is unavailable to ask about the key %q.", f.Key))
		}
	}
	return gaps
}
