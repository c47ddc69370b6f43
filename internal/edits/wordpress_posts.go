package edits

import (
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

// maxPosts bounds each of the tables in this file.
const maxPosts = 1000

type postID struct{ host, id string }

// publicPosts remembers the posts that were public when an edit last showed them.
// It only ever adds purges, so it is safe to forget.
type publicPosts struct {
	mu    sync.Mutex
	posts map[postID]bool
}

func (p *publicPosts) note(post postID, public bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !public || len(post.id) > 20 { // no id is that long
		delete(p.posts, post)
		return
	}
	if p.posts == nil || len(p.posts) >= maxPosts {
		p.posts = map[postID]bool{}
	}
	p.posts[post] = true
}

func (p *publicPosts) has(post postID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.posts[post]
}

// cronDelays are the times after a request to wp-cron.php at which its work is
// taken to be done. It answers first and works afterwards.
var cronDelays = []time.Duration{2 * time.Second, 20 * time.Second}

// schedule purges the site for scheduled posts. WordPress publishes one only when
// a request starts its cron, which a hit never does. So there is a purge when the
// post is due, to let a request through, and more after the cron that follows.
type schedule struct {
	mu    sync.Mutex
	posts map[postID]*scheduled
}

type scheduled struct {
	due       time.Time
	timer     *time.Timer
	purgeSite func()
}

func (s *schedule) add(post postID, due time.Time, purger func(purge.Request)) {
	s.remove(post)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.posts == nil {
		s.posts = map[postID]*scheduled{}
	}
	if len(s.posts) < maxPosts && s.posts[post] == nil {
		purgeSite := func() { purger(wholeSiteIf(true)) }
		s.posts[post] = &scheduled{due, time.AfterFunc(time.Until(due), purgeSite), purgeSite}
	}
}

func (s *schedule) remove(post postID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiting := s.posts[post]; waiting != nil {
		waiting.timer.Stop()
		delete(s.posts, post)
	}
}

// cronRuns does nothing unless a post is due, since anybody may request wp-cron.php.
func (s *schedule) cronRuns(host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var purgeSite func()
	for post, waiting := range s.posts {
		if post.host == host && !time.Now().Before(waiting.due) {
			purgeSite = waiting.purgeSite
			delete(s.posts, post)
		}
	}
	for _, delay := range cronDelays {
		if purgeSite != nil {
			time.AfterFunc(delay, purgeSite)
		}
	}
}
