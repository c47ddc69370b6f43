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

// BloomResult is its answer.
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
		if known.IDs = append(known.IDs, forms...); request.Action == "test" {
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

// idsIn reads an item as a line of an id list is read.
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
		result.Loaded = append(result.Loaded, f.Loader.Status())
	}
	if err != nil {
		return result, caddy.APIError{HTTPStatus: http.StatusBadGateway, Err: fmt.Errorf("kept the old ids: %w", err)}
	}
	return result, nil
}

func checkFilters(filters []Filter) (findings []Finding) {
	const topic = "absent ids"
	for _, f := range filters {
		switch status := f.Loader.Status(); {
		case status.Error != "":
			findings = append(findings, gap(topic, "mend the source, then run: caddy cache bloom reload", "A source failed: %s", status.Error))
		case !f.Loader.Ready():
			findings = append(findings, gap(topic, "caddy cache bloom reload", "The ids have not loaded yet, so all pass."))
		default:
			findings = append(findings, fine(topic, "A Bloom guard lists %d ids, and lets %v unknown ones a second miss.", status.IDs, f.Settings.Probe))
		}
	}
	if findings == nil {
		return []Finding{gap(topic, "bloom", "A flood of different missing pages reaches the origin in full.")}
	}
	return findings
}
