// Package advice gathers the evidence on what keeps pages uncached, and says what
// would mend it, for `caddy cache check` and `caddy cache uncached`.
package advice

import (
	"bytes"
	"cmp"
	"context"
	"hash/maphash"
	"iter"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// Visitors choose the names, so the tables are bounded.
const (
	maxNames      = 256
	maxNameLength = 64
)

// maxCompared is the size of the largest page that is compared.
const maxCompared = 1 << 20

// Cookies compares what visitors with cookies get with the anonymous page.
type Cookies struct {
	samples *rate.Limiter

	mu       sync.Mutex
	evidence map[string]*Cookie
}

// Cookie is how often a cookie's visitors got the anonymous page, and how often
// they got something else.
type Cookie struct {
	Name            string
	Same, Different int
}

// NewCookies returns a table with no evidence.
func NewCookies() *Cookies {
	return &Cookies{samples: rate.NewLimiter(1, 30), evidence: map[string]*Cookie{}}
}

// Sample is one response that is being compared. It collects the body.
type Sample struct {
	// Coding is the response's Content-Encoding.
	Coding string

	names     []string
	session   bool // the visitor has a session too, which explains any difference
	anonymous *store.Entry
	body      bytes.Buffer
}

// Sample starts a comparison with an anonymous page. It returns nil if there is
// nothing to learn, or there have been enough lately.
func (c *Cookies) Sample(cookies iter.Seq2[string, string], anonymous *store.Entry) *Sample {
	if c.samples.Tokens() < 1 || anonymous.Status != http.StatusOK || anonymous.Length > maxCompared ||
		rules.IsAsset(rules.MediaType(anonymous.Header.Fields())) { // an asset is the same whatever the cookies
		return nil
	}
	s := &Sample{anonymous: anonymous}
	for name, value := range cookies {
		if looksLikeSession(name, value) {
			s.session = true
		} else if isPlainName(name) && len(s.names) < maxNames {
			s.names = append(s.names, name)
		}
	}
	allowed := c.samples.Allow()
	if s.names == nil || !allowed {
		return nil
	}
	return s
}

func (s *Sample) Write(p []byte) (int, error) {
	s.body.Write(p[:min(len(p), maxCompared+1-s.body.Len())])
	return len(p), nil
}

func (s *Sample) matches() bool {
	held, body := s.anonymous.Source()
	stored, err := store.ReadAll(context.Background(), body)
	got, _ := coding.Parse(s.Coding)
	return err == nil && digest(held, stored) == digest(got, s.body.Bytes())
}

// digest covers the decoded body. It is random for one that does not decode.
func digest(c coding.Coding, body []byte) uint64 {
	var hash maphash.Hash
	hash.SetSeed(valueSeed)
	if _, err := coding.Measure(c, body, maxCompared, &hash); err != nil {
		return rand.Uint64()
	}
	return hash.Sum64()
}

// Record compares a finished sample, whose response had this status.
func (c *Cookies) Record(s *Sample, status int) {
	same := status == http.StatusOK && s.matches()
	if !same && (s.session || rules.IsOriginError(status) || status == rules.StatusClientGone) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range s.names {
		cookie := c.evidence[name]
		if cookie == nil {
			c.makeRoom()
			cookie = &Cookie{Name: strings.Clone(name)}
			c.evidence[cookie.Name] = cookie
		}
		if same {
			cookie.Same++
		} else {
			cookie.Different++
		}
	}
}

func (c *Cookies) makeRoom() {
	if len(c.evidence) < maxNames {
		return
	}
	rarest := slices.MinFunc(slices.Collect(maps.Values(c.evidence)), func(a, b *Cookie) int {
		return cmp.Compare(a.Same+a.Different, b.Same+b.Different)
	})
	delete(c.evidence, rarest.Name)
}

// Harmless returns up to n cookies whose visitors always got the anonymous
// page, the commonest first.
func (c *Cookies) Harmless(n int) (cookies []Cookie) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cookie := range c.evidence {
		if cookie.Different == 0 {
			cookies = append(cookies, *cookie)
		}
	}
	slices.SortFunc(cookies, func(a, b Cookie) int { return cmp.Or(cmp.Compare(b.Same, a.Same), cmp.Compare(a.Name, b.Name)) })
	return cookies[:min(n, len(cookies))]
}

// changesPage reports whether a cookie's visitors were seen to get a page of their own.
func (c *Cookies) changesPage(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.evidence[name] != nil && c.evidence[name].Different > 0
}

// identityWords are the parts of names that suggest a login, a tenant or a cart.
var identityWords = regexp.MustCompile(`(?i)sess|sid|auth|token|jwt|[cx]srf|log(in|ged)|remember|pass|secret|key|sign|ticket|saml|oidc|` +
	`user|uid|ident|account|member|customer|tenant|admin|role|cart|basket|^id$|^__(host|secure)-|^\.asp|^cfid$`)

// secretLength is the length from which an unbroken value may well be a secret.
const secretLength = 24

func looksLikeSession(name, value string) bool {
	return name == "" || len(value) >= secretLength || identityWords.MatchString(name[:min(len(name), maxNameLength)])
}

// isPlainName reports whether a name can be pasted into a Caddyfile as it is.
func isPlainName(name string) bool {
	return len(name) <= maxNameLength && name != "off" && name != "consent" &&
		!strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune("\"'`{}#*\\<$^|(,", c) })
}
