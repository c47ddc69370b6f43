package ids

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/bits-and-blooms/bloom/v3"
)

// maxMessageLines is the length up to which a download may be a message, such as
// "Down for maintenance", and not a list.
const maxMessageLines = 10

func (l *Loader) build(ctx context.Context, capacity int) (*listing, error) {
	built := &listing{filter: bloom.NewWithEstimates(uint(capacity), l.ErrorRate)}
	for _, source := range l.Sources {
		b := builder{Loader: l, source: source, built: built}
		err := walk(ctx, source, l.addOwnURL, b.addItem)
		if err == nil {
			err = b.verify()
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
	}
	return built, nil
}

// addOwnURL makes a source's URL a known id, since the site may serve it to
// search engines and to other nodes.
func (l *Loader) addOwnURL(u *url.URL) {
	if id := l.IDOf(u); id != "" {
		l.Set.Add(id)
	}
}

// builder adds one source to a listing.
type builder struct {
	*Loader
	source Source
	built  *listing

	// What verify needs to know about the source.
	items, sentences int
	first            string
	hasPath          bool
	fitsPattern      bool
	familiar         bool // one of its first ids is in the old filter
}

func (b *builder) addItem(text, alternative []byte) error {
	before := b.built.count
	b.addForms(text)
	if len(alternative) > 0 {
		b.addForms(alternative)
	}
	if b.built.count == before {
		return nil
	}
	if b.items == 0 {
		b.first = string(text)
	}
	if b.items < maxMessageLines && !isLocation(text) && len(bytes.Fields(text)) >= 3 {
		b.sentences++
	}
	b.items++
	b.built.items++
	if b.built.items > MaxIDs {
		return fmt.Errorf("it has more than %d ids", MaxIDs)
	}
	return nil
}

func (b *builder) addForms(text []byte) {
	switch {
	case b.source.Sitemap && !isLocation(text):
		return
	case b.source.Sitemap && text[0] == '/': // in a sitemap, a path is never an id itself
		text = append([]byte("http://"), text...)
	case !bytes.ContainsAny(text, "%:") && (b.ByPath || text[0] != '/'): // most lines are just an id, and need no copy
		b.add(text)
		return
	}
	for _, id := range Forms(string(text), b.IDOf) {
		b.add([]byte(id))
	}
}

func (b *builder) add(id []byte) {
	b.built.filter.Add(id)
	b.built.count++
	if old := b.Listed.Load(); old != nil && b.items <= maxMessageLines {
		b.familiar = b.familiar || old.filter.Test(id)
	}
	b.hasPath = b.hasPath || id[0] == '/'
	b.fitsPattern = b.fitsPattern || b.Pattern == nil || b.Pattern.Match(id)
}

// verify refuses a source that could be read, but cannot be the guard's ids.
func (b *builder) verify() error {
	switch {
	case b.items == 0:
		return errors.New("it is empty, or none of its URLs has an id that the guard covers")
	case b.items == 1 && isIDName(b.first):
		return fmt.Errorf("it is empty, apart from the header %q", b.first)
	case IsURL(b.source.Location) && (b.sentences == b.items || b.shrankToNewIDs()):
		return fmt.Errorf("it answered %.80q, which reads like a message and not like a list of ids", b.first)
	case b.ByPath && !b.hasPath:
		return fmt.Errorf("it lists no paths (it starts with %.80q), so say where a request has its id, such as `id {path.1}`", b.first)
	case !b.fitsPattern:
		return fmt.Errorf("none of its ids fits `pattern`; it starts with %.80q", b.first)
	}
	return nil
}

// shrankToNewIDs catches a message that does not look like sentences: a few lines
// that have nothing in common with the longer list that was there before.
func (b *builder) shrankToNewIDs() bool {
	old := b.Listed.Load()
	if old == nil || len(b.Sources) > 1 || b.familiar || b.items > maxMessageLines {
		return false
	}
	return old.items > maxMessageLines || old.items > 1 && b.items == 1 && !isLocation([]byte(b.first))
}

// Forms returns the ids that an item of a list may stand for. A URL stands for
// the id in it. Any other item stands for itself, both as written and
// percent-decoded, and a path also for the id in it.
func Forms(item string, idOf func(*url.URL) string) (forms []string) {
	asURL := item
	if !IsURL(item) {
		forms, asURL = []string{item}, "http://"+item
		if decoded, err := url.PathUnescape(item); err == nil && decoded != item {
			forms = append(forms, decoded)
		}
		if !strings.HasPrefix(item, "/") {
			return forms
		}
	}
	if u, err := ParseURL(asURL); err == nil {
		if id := idOf(u); id != "" && !slices.Contains(forms, id) {
			forms = append(forms, id)
		}
	}
	return forms
}
