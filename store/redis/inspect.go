package redis

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/breakwater-cache/breakwater/store"
)

// owner describes one of the keys that are listed for a URL.
type owner struct {
	store.Site
	Credentialed bool
}

// ownerOf is empty for a slice or a user's entry, which would crowd the URL's pages out
// of the list.
func ownerOf(e *store.Entry) []byte {
	if e.Slice || e.Key.User != "" {
		return nil
	}
	text, _ := json.Marshal(owner{*e.Key.Site, e.Key.Credentialed}) // only strings and booleans
	return text
}

// Entries returns what Redis holds for a URL, without keeping it in memory.
func (s *Store) Entries(host, uri string) ([]*store.Entry, error) {
	url := s.urlKey(host, uri)
	var listed map[string]string
	err := s.call(0, func(ctx context.Context) (err error) {
		listed, err = s.client.HGetAll(ctx, url).Result()
		return err
	})
	var entries []*store.Entry
	for name, text := range listed {
		var o owner
		if err := json.Unmarshal([]byte(text), &o); err != nil || !strings.HasPrefix(name, url) {
			continue
		}
		var variants []any
		keys := []string{url, name}
		if err := s.call(0, func(ctx context.Context) (err error) {
			variants, err = listScript.Run(ctx, s.client, keys).Slice()
			return err
		}); err != nil {
			return entries, err
		}
		for _, variant := range variants {
			found, _ := variant.([]any)
			e, err := s.entryOf(found, keys, store.Meta{Key: store.Key{Host: host, URI: uri, Site: &o.Site, Credentialed: o.Credentialed}})
			if err != nil {
				return entries, err
			} else if e != nil {
				entries = append(entries, e)
			}
		}
	}
	return entries, err
}
