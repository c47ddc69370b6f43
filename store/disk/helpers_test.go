package disk

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// large is a body that stays in its file when it is read.
var large = strings.Repeat("0123456789", 10_000)

// node is a cache with a disk that a test can make fail.
type node struct {
	*tiered.Cache
	t       *testing.T
	tier    *Store
	options Options
	system  system
	closed  bool

	beforeOpen atomic.Pointer[func(flag int) error]
	free       atomic.Int64 // of 1e12 bytes
}

func prepare(t *testing.T) *node {
	n := &node{t: t, options: Options{Directory: t.TempDir(), MaxSize: 1e9}}
	n.free.Store(1e12)
	n.system = system{patience: servers.Patience, heartbeat: 20 * time.Millisecond}
	n.system.space = func(string) (int64, int64, error) { return n.free.Load(), 1e12, nil }
	n.system.openFile = func(path string, flag int, mode os.FileMode) (*os.File, error) {
		if hook := n.beforeOpen.Load(); hook != nil {
			if err := (*hook)(flag); err != nil {
				return nil, err
			}
		}
		return os.OpenFile(path, flag, mode)
	}
	t.Cleanup(n.stop)
	return n
}

func start(t *testing.T) *node { return prepare(t).start() }

func (n *node) start() *node {
	tier, err := open(n.options, zap.NewNop(), n.system)
	require.NoError(n.t, err)
	n.tier, n.closed = tier, false
	n.Cache = n.newCache()
	return n
}

func (n *node) newCache() *tiered.Cache {
	c := tiered.New(tiered.Options{MaxSize: 64e6, Tiers: []store.Tier{n.tier}, Log: n.tier.Log()})
	n.t.Cleanup(c.Close)
	return c
}

func (n *node) stop() {
	if n.tier != nil && !n.closed {
		n.Flush(n.t.Context())
		n.tier.Close()
		n.closed = true
	}
}

func (n *node) restart() {
	n.stop()
	n.start()
}

// crashed returns a node that starts from the directory as it is now. It must be idle.
func (n *node) crashed() *node {
	other := prepare(n.t)
	require.NoError(n.t, os.CopyFS(other.options.Directory, os.DirFS(n.options.Directory)))
	return other.start()
}

// put stores a page on disk alone.
func (n *node) put(uri, body string, edits ...func(*store.Meta)) *store.Entry {
	n.t.Helper()
	e := storetest.Page(n, uri, body, edits...)
	require.NoError(n.t, n.tier.Put(n.t.Context(), e))
	return e
}

// read is what a request would get if memory were empty.
func (n *node) read(uri string) string {
	n.t.Helper()
	e, _ := n.Get(n.t.Context(), storetest.Key(uri), storetest.Selecting(""))
	if e == nil {
		return ""
	}
	defer n.Memory().Delete(n.t.Context(), e)
	return storetest.Read(n.t, n, uri, "")
}

func (n *node) purge(match store.Match, value string) error {
	return n.Purge([]store.Purge{{Match: match, Host: "example.com", Value: value}})
}

func (n *node) until(what string, reached func() bool) {
	n.t.Helper()
	servers.Until(n.t, what, reached)
}

func (n *node) awaitUp(up bool) {
	n.t.Helper()
	n.until("the tier has changed its state", func() bool { return n.tier.Usage().Up == up })
}

func (n *node) fileOf(uri string) string {
	rows := n.tier.rowsOf(hashKey(storetest.Key(uri)))
	require.Len(n.t, rows, 1)
	return n.tier.pathOf(rows[0].file)
}

func (n *node) files() []string {
	files, _ := filepath.Glob(n.tier.path(bodiesName + "/*/*"))
	return files
}

// bytes is what the directory takes, in whole blocks.
func (n *node) bytes() (total int64) {
	_ = filepath.Walk(n.options.Directory, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += (info.Size() + blockSize - 1) / blockSize * blockSize
		}
		return nil
	})
	return total
}
