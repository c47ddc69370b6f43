package scenario

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const (
	perUser = "ttl 1m; credentials per_user"
	alice   = "Authorization: Bearer alices-token"
	bob     = "Authorization: Bearer bobs-token"
)

func TestEachUserHasItsOwnEntries(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, perUser, rig.Reply(200, private))
		users := [][]string{{alice}, {bob}, {"X-Api-Key: a"}, {"X-Api-Key: b"}, {"Cookie: session=a"}, {"Cookie: session=b"},
			{alice, "Cookie: session=a"}, {"Cookie: id=4f1c9a7e03b2d6c85e1a"}}
		for _, status := range []string{"stored", "hit"} {
			for i, user := range users {
				c.Get("/", user...).Is(200, fmt.Sprint("v", i+1), status)
			}
		}
		c.Get("/", "Cookie: _ga=1; session=a").Is(200, "v5", "hit")
		c.Get("/").Is(200, "v9", "detail=private")
	})
}

func TestWhatForbidsAUsersEntry(t *testing.T) {
	c := rig.Proxy(t, perUser)
	for line, detail := range map[string]string{
		"Cache-Control: no-store": "no-store", "Set-Cookie: a=b": "set-cookie", "X-Auth-Token: next": "personal",
		"Content-Security-Policy: script-src 'nonce-a'": "personal",
	} {
		c.Origin.Script(rig.Reply(200, line))
		path := fmt.Sprint("/", len(line))
		c.Get(path, alice).Is(200, "v1", "detail="+detail)
		c.Get(path, alice).Is(200, "v2")
	}
	c.Origin.Script(rig.Body(200, page, html, "X-User-Id: 1"))
	c.Get("/me", alice, "Accept-Encoding: gzip").Is(200, page, "stored")
	c.Get("/me", alice, "Accept-Encoding: gzip").Is(200, page, "hit").Has("X-User-Id: 1", "Content-Encoding:")
}

func TestVisitorsWithOnlyASettingAreNotOneUser(t *testing.T) {
	c := rig.Proxy(t, perUser, rig.Echo("User-Agent", private))
	for i, cookie := range []string{"theme=dark", "logged_in=true", "session_count=2", "user=guest", `prefs={"theme":"dark","columns":2}`} {
		path := fmt.Sprint("/", i)
		c.Get(path, "Cookie: "+cookie, "User-Agent: a").Is(200, "<a>", "detail=private")
		c.Get(path, "Cookie: "+cookie, "User-Agent: b").Is(200, "<b>")
	}
	c.Origin.Script(rig.Reply(200))
	c.Get("/", "Cookie: theme=dark").Is(200, "v1", "stored")
	c.Get("/", "Cookie: theme=dark").Is(200, "v1", "hit")
}

func TestALoginThatTheCacheCannotSeeIsNotAUser(t *testing.T) {
	c := rig.Start(t, "forward_auth ORIGIN { uri /auth }; "+rig.ProxySite(perUser))
	c.Get("/").Is(200, "v1", "detail=credentials")
	c.Get("/", "Cookie: theme=dark").Is(200, "v2", "detail=credentials")
	c.Get("/", "Cookie: session=a").Is(200, "v3", "stored")
}

func TestUsersReadWhatTheyWrote(t *testing.T) {
	for name, site := range map[string]string{
		"through the cache":   rig.ProxySite(perUser),
		"outside its matcher": "cache /api/* { " + perUser + " }; reverse_proxy ORIGIN",
	} {
		t.Run(name, func(t *testing.T) {
			inEachStore(t, func(t *testing.T, s storeUnderTest) {
				c := s.start(t, site)
				for i, user := range [][2][]string{
					{{alice}, {alice}},
					{{"Cookie: sid=1"}, {"Cookie: sid=1; XSRF-TOKEN=4f1c9a7e03b2d6c85e1a", "X-Xsrf-Token: 4f1c9a7e03b2d6c85e1a"}},
					{{"Cookie: sid=2; theme=dark"}, {"Cookie: sid=2; theme=light", "Authorization: Bearer scripts-token"}},
					{{"Cookie: sid=3; refresh_token=a-long-one; AWSALB=4f1c9a7e03b2d6c85e1a"}, {"Cookie: sid=3; AWSALB=5e1a4f1c9a7e03b2d6c8"}},
					{{"X-App-Key: a"}, {"X-App-Key: a"}},
				} {
					path, reader, writer := fmt.Sprint("/api/", i), user[0], user[1]
					c.Origin.Script(rig.Reply(200))
					c.Get(path, reader...).Is(200, "v1")
					c.Get(path, bob).Is(200, "v2")
					c.Get(path).Is(200, "v3")
					c.Origin.Script(rig.Reply(422), rig.Reply(200))
					c.Send("POST", "/orders", "", writer...).Is(422, "")
					c.Get(path, reader...).Is(200, "v1", "hit")
					c.Send("POST", "/orders", "", writer...).Is(200, "")
					c.Get(path, reader...).Is(200, "v4")
					c.Get(path, bob).Is(200, "v2", "hit")
					c.Get(path).Is(200, "v3", "hit")
				}
			})
		})
	}
}

func TestAWriteOvertakesTheUsersFetch(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, perUser, gate.Then(rig.Reply(200)), rig.Reply(200))
	early := c.Crowd(1, "/cart", alice)
	c.Origin.AwaitCount(1)
	c.Send("PUT", "/item", "", alice).Is(200, "")
	gate.Open()
	early.Are(200, "v1")
	c.Get("/cart", alice).Is(200, "v2")
}

func TestA401DropsTheUsersEntries(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, perUser+"; bypass /live")
		for i, refused := range [][2]string{{"GET", "/other"}, {"HEAD", "/other"}, {"GET", "/live"}, {"POST", "/other"}} {
			path := fmt.Sprint("/", i)
			c.Origin.Script(rig.Reply(200), rig.Reply(200), rig.Reply(401, aMinute), rig.Reply(200))
			c.Get(path, alice).Is(200, "v1")
			c.Get(path, bob).Is(200, "v2")
			c.Send(refused[0], refused[1], "", alice).Is(401, "")
			c.Get(path, alice).Is(200, "v3")
			c.Get(path, bob).Is(200, "v2", "hit")
		}
	})
}

func TestUsersHaveTheirOwnLocksStaleCopiesAndPurges(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, perUser+"; background_update off", gate.Then(rig.Echo("Authorization", private)))
		first, second := c.Crowd(10, "/", alice), c.Crowd(10, "/", bob)
		c.AwaitWaiters(20)
		gate.Open()
		first.Are(200, "<Bearer alices-token>")
		second.Are(200, "<Bearer bobs-token>")
		assert.Equal(t, 2, c.Origin.Count())

		c.Origin.Script(rig.Reply(503))
		c.Purge(`{"urls": ["` + c.URL("/") + `"], "soft": true}`)
		c.Get("/", alice).Is(200, "<Bearer alices-token>", "detail=origin-error")
		c.Get("/", "Authorization: Bearer third").Is(503, "")
		c.Purge(`{"urls": ["` + c.URL("/") + `"]}`)
		c.Get("/", bob).Is(503, "")
	})
}

func TestCredentialsAppearNowhere(t *testing.T) {
	redis := servers.StartRedis(t, "rdbcompression no")
	c := rig.New(t, rig.NewOrigin(t))
	c.Origin.Script(rig.Reply(200, private, "Vary: Authorization, Cookie"))
	c.Run(rig.ProxySite(perUser + "; key_cookies team; key_extra {header.Authorization}; disk DIR/disk; store redis " + redis.URL() + " { timeout 5s }"))
	credentials := []string{"Authorization: Bearer hunter2", "Cookie: session=hunter2; team=hunter2", "X-Api-Key: hunter2"}
	c.AwaitRedis(true)
	c.Send(http.MethodPost, "/", "", credentials...).Is(200, "v1")
	c.Get("/", credentials...).Is(200, "v2", "stored")
	c.Get("/", credentials...).Is(200, "v2", "hit")
	seen := []string{fmt.Sprint(c.Inspect("/")), fmt.Sprint(c.Stats()), c.Log()}
	awaitOnDisk(t, c, 1)

	servers.Until(t, "the entry is in Redis", func() bool {
		keys, _ := redis.Do("KEYS", "*").StringSlice()
		for _, key := range keys {
			seen = append(seen, key, fmt.Sprint(redis.Do("DUMP", key).Val()))
		}
		return strings.Contains(strings.Join(seen, ""), "Vary:Authorization")
	})
	require.NoError(t, filepath.WalkDir(filepath.Join(c.Dir, "disk"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := os.ReadFile(path)
			seen = append(seen, string(content))
		}
		return err
	}))
	assert.False(t, strings.Contains(strings.Join(seen, "\n"), "hunter2"))
}

func TestKeyedCredentialsGetAWarning(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t)).Spawn(rig.ProxySite("key_headers authorization"))
	c.AwaitLog("add `credentials per_user`")
}

func TestTheOriginMayBeToldWhoTheUserIs(t *testing.T) {
	hash, err := bcrypt.GenerateFromPassword([]byte("pw"), bcrypt.MinCost)
	require.NoError(t, err)
	c := rig.Start(t, fmt.Sprintf("basic_auth { a %s; b %s }; cache { %s }; reverse_proxy ORIGIN { header_up X-Login {http.auth.user.id} }", hash, hash, perUser), rig.Echo("X-Login"))
	for _, status := range []string{"stored", "hit"} {
		c.Get("/", "Authorization: Basic YTpwdw==").Is(200, "<a>", status)
		c.Get("/", "Authorization: Basic Yjpwdw==").Is(200, "<b>", status)
	}
}
