package routes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func (s site) parents() map[string]string {
	parents := map[string]string{}
	for _, place := range s.places {
		if parent := place.Parent(); parent != nil {
			parents[place.Handler.(*cache).Label] = parent.(*cache).Label
		}
	}
	return parents
}

func TestParent(t *testing.T) {
	for body, want := range map[string]map[string]string{
		"cache site; handle /a {; cache inner; }":                                                {"inner": "site"},
		"cache site; cache /api/* api":                                                           {"api": "site"},
		"route {; cache site; cache /api/* api; }":                                               {"api": "site"},
		"cache site; handle /a* {; cache mid; handle /ab {; cache in; }; }":                      {"mid": "site", "in": "mid"},
		"cache site; handle /a* {; cache mid; cache /ab in; }":                                   {"mid": "site", "in": "mid"},
		"cache site; cache /api/* api; handle /api/v1/* {; cache v1; }; handle /b {; cache b; }": {"api": "site", "v1": "api", "b": "site"},
		"cache /api/* api; handle /api/* {; cache in; }":                                         {"in": "api"},
		"cache /api/* api; handle {; cache in; }":                                                {},
		"handle /a {; cache a; }; handle {; cache b; }":                                          {},
		"cache /a a; cache /b b":                                                                 {},
		"cache first; cache second":                                                              {},
	} {
		assert.Equal(t, want, newSite(t, body).parents(), body)
	}
}

func TestParentStaysWithinASite(t *testing.T) {
	s := provision(t, "Caddyfile", "http://a.test {; cache /x a; }; :80 {; cache any; }")
	assert.Len(t, s.places, 2)
	assert.Empty(t, s.parents())

	s = provision(t, "Caddyfile", ":80 {; cache site; cache /x x; handle /y {; cache y; }; }")
	assert.Equal(t, map[string]string{"x": "site", "y": "site"}, s.parents())
}
