package admit

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/graphql"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Terms are what a request's kind adds to the rules.
type Terms struct {
	// OneUser means that the key is surely one person's.
	OneUser bool
	// GraphQL means that only a result without errors may be shared.
	GraphQL bool
	// Forwards means that the request has parameters that `forward` keeps out of its key.
	Forwards bool
	// NoVarySearch is the field that the response needs, if the key rests on one.
	NoVarySearch string
}

// applyTerms narrows a decision by the request's terms.
func (x *Exchange) applyTerms(r *fetch.Response, j *judged) {
	status := r.Meta.Status
	switch {
	case r.Store == fetch.KeepOld && r.Share != fetch.Everyone:
	case x.key.User != "" && status == http.StatusUnauthorized:
		keepApart(r, fetch.DropOld, outcome.StatusCode)
	case x.mayBeBadSignature(status):
		keepApart(r, fetch.KeepOld, outcome.QueryMatters)
		r.Share = fetch.NextTries
	case !x.Admit(status, rules.NoVarySearchOf(j.fields)):
		keepApart(r, fetch.DropOld, outcome.QueryMatters)
	case x.GraphQL && r.Store == fetch.Put && !r.Revalidated && !strings.HasSuffix(rules.MediaType(j.visible), "json"):
		keepApart(r, fetch.DropOld, outcome.GraphQLErrors)
	}
	r.Unproven = x.GraphQL && r.Share == fetch.Everyone
}

// Admit reports whether a response stands for every query with the request's key.
// A redirect or an error may well be about a parameter that the key lacks.
func (t *Terms) Admit(status int, noVarySearch string) bool {
	if !t.Forwards && t.NoVarySearch == "" {
		return true
	}
	return status/100 == 2 && (t.NoVarySearch == "" || t.NoVarySearch == noVarySearch)
}

// mayBeBadSignature reports whether a refusal may be for a false or expired
// parameter. That says nothing of the stored response, so it must not remove it.
func (x *Exchange) mayBeBadSignature(status int) bool {
	return x.Forwards && (status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusForbidden)
}

// keepApart gives a response to its owner alone, and leaves no entry of it.
func keepApart(r *fetch.Response, action fetch.Action, reason outcome.Reason) {
	if r.Store == fetch.Put {
		r.Reason = reason
	}
	if r.Store != fetch.KeepOld {
		r.Store = action
	}
	r.Meta.Compressible = false // as for any response that is one visitor's
	r.Withhold()
}

var errGraphQL = errors.New("not a GraphQL result without errors")

// prove looks at the whole body of a GraphQL response, and reports whether to store it.
func prove(r *fetch.Response, body []byte) bool {
	err := coding.WithDecoder(r.Meta.Coding, bytes.NewReader(body), func(plain io.Reader) error {
		if !graphql.Succeeded(plain) {
			return errGraphQL
		}
		return nil
	})
	r.Unproven = false
	if err != nil {
		keepApart(r, fetch.DropOld, outcome.GraphQLErrors)
		r.Share = fetch.NextTries
	}
	return err == nil
}
