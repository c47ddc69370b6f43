package stats

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// OtherHosts is the name of the site that counts the hosts without a place of their own.
const OtherHosts = "(other)"

// Visitors choose the hosts of a wildcard or catch-all site, so their places are bounded.
const (
	maxUnnamed = 8000
	// In the last trialPlaces, a host that has had only one request gives way to a
	// new one. That lets a real site in after a flood of invented hosts.
	trialPlaces = 1000
	// Any other unnamed host gives way only after idleFor without a request.
	idleFor       = time.Hour
	maxHostLength = 253
)

// Site is the traffic of one host.
type Site struct {
	Tally
	Host    string
	dropped atomic.Bool

	// The table's lock guards these.
	requestsSeen uint64
	seenAt       time.Time // when requestsSeen last changed
}

// Sites has a Site for each host that the config names, and for a bounded number of others.
type Sites struct {
	byHost sync.Map // of *Site

	mu      sync.Mutex
	named   []*Site
	unnamed []*Site
	hand    int // counts the looks for a place
	other   Site
}

// Of returns the tally in which a host's requests count.
func (s *Sites) Of(host string) *Tally { return &s.site(host).Tally }

// Shortcut remembers the site of one Host header. Most cache blocks see only one.
type Shortcut struct{ known atomic.Pointer[knownHost] }

type knownHost struct {
	header string
	site   *Site
}

// OfHeader is Of for a Host header as it was sent, and is quick for the shortcut's.
func (s *Sites) OfHeader(header string, shortcut *Shortcut) *Tally {
	known := shortcut.known.Load()
	valid := known != nil && !known.site.dropped.Load()
	if valid && known.header == header {
		return &known.site.Tally
	}
	site := s.site(store.PurgeHost(header))
	if !valid && site != &s.other && len(header) <= maxHostLength {
		shortcut.known.Store(&knownHost{strings.Clone(header), site})
	}
	return &site.Tally
}

func (s *Sites) site(host string) *Site {
	if site, ok := s.byHost.Load(host); ok {
		return site.(*Site)
	}
	return s.admit(host)
}

func (s *Sites) admit(host string) *Site {
	if host == "" || host == OtherHosts || len(host) > maxHostLength {
		return &s.other
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if site, ok := s.byHost.Load(host); ok {
		return site.(*Site)
	}
	now, place := time.Now(), len(s.unnamed)
	if place < maxUnnamed {
		s.unnamed = append(s.unnamed, nil)
	} else {
		place = s.sparePlace(now)
		if place < 0 {
			return &s.other
		}
		s.drop(s.unnamed[place])
	}
	site := &Site{Host: strings.Clone(host), seenAt: now}
	s.unnamed[place] = site
	s.byHost.Store(site.Host, site)
	return site
}

// sparePlace looks at a few places, and returns one whose host may give way, or -1.
func (s *Sites) sparePlace(now time.Time) int {
	for range 4 {
		s.hand++
		place := s.hand % maxUnnamed
		if site := s.unnamed[place]; site.Requests() != site.requestsSeen {
			site.requestsSeen, site.seenAt = site.Requests(), now
		} else if now.Sub(site.seenAt) >= idleFor {
			return place
		}
		place = maxUnnamed - 1 - s.hand%trialPlaces
		if s.unnamed[place].Requests() <= 1 {
			return place
		}
	}
	return -1
}

func (s *Sites) drop(site *Site) {
	s.byHost.Delete(site.Host)
	site.dropped.Store(true)
	s.other.absorb(&site.Tally)
}

// Name gives these hosts places that no others can take. Those of an earlier call
// become like any others.
func (s *Sites) Name(hosts []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isNamed, former := map[*Site]bool{}, s.named
	s.named = nil
	for _, host := range hosts {
		found, _ := s.byHost.LoadOrStore(host, &Site{Host: host})
		if site := found.(*Site); !isNamed[site] {
			isNamed[site], s.named = true, append(s.named, site)
		}
	}
	s.unnamed = slices.DeleteFunc(s.unnamed, func(site *Site) bool { return isNamed[site] })
	for _, site := range former {
		switch {
		case isNamed[site]:
		case site.Requests() > 0 && len(s.unnamed) < maxUnnamed:
			s.unnamed = append(s.unnamed, site)
		default:
			s.drop(site)
		}
	}
}

// Find returns a host's tally, or nil.
func (s *Sites) Find(host string) *Tally {
	if site, ok := s.byHost.Load(host); ok {
		return &site.(*Site).Tally
	} else if host == OtherHosts {
		return &s.other.Tally
	}
	return nil
}

// All returns every site, with OtherHosts if that has had requests.
func (s *Sites) All() []*Site {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Concat(s.named, s.unnamed)
	if s.other.Requests() > 0 {
		other := &Site{Host: OtherHosts}
		other.absorb(&s.other.Tally)
		all = append(all, other)
	}
	return all
}
