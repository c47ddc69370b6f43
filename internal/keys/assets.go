package keys

import (
	"hash/maphash"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"
)

// Assets predicts whether a request is for a public asset, which visitors with
// cookies may share. It goes by the look of the request until a response has
// shown otherwise. Its table has a fixed size, and a wrong guess costs a fetch.
type Assets struct {
	// A slot has 40 bits of a key's hash, the minute of the note, and the answer.
	slots [1 << 14]atomic.Uint64
}

const (
	noteBits = 24
	// noteLife is the minutes for which a response decides.
	noteLife = 5
)

var assetSeed = maphash.MakeSeed()

func (a *Assets) slot(id []byte, now time.Time) (slot *atomic.Uint64, hash, minute uint64) {
	hash = maphash.Bytes(assetSeed, id)
	return &a.slots[hash%uint64(len(a.slots))], hash >> noteBits, uint64(now.Unix()/60) % (1 << (noteBits - 1))
}

// Note records whether the key proved to be a public asset.
func (a *Assets) Note(id []byte, isAsset bool, now time.Time) {
	slot, hash, minute := a.slot(id, now)
	slot.Store(hash<<noteBits | minute<<1 | uint64(flag(isAsset)))
}

// Noted returns the note on a key, if there is a recent one.
func (a *Assets) Noted(id []byte, now time.Time) (isAsset, noted bool) {
	slot, hash, minute := a.slot(id, now)
	note := slot.Load()
	return note&1 == 1, note>>noteBits == hash && minute-note%(1<<noteBits)>>1 <= noteLife
}

// LooksLikeAsset reports whether a browser says that it wants an asset, or the
// path has an asset's extension.
func LooksLikeAsset(header http.Header, urlPath string) bool {
	switch header.Get("Sec-Fetch-Dest") {
	case "style", "script", "image", "font", "audio", "video":
		return true
	}
	switch strings.ToLower(path.Ext(urlPath)) {
	case ".css", ".js", ".mjs", ".wasm", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".svg", ".ico",
		".woff", ".woff2", ".ttf", ".otf", ".eot", ".mp3", ".m4a", ".ogg", ".wav", ".mp4", ".m4s", ".webm", ".ts":
		return true
	}
	return false
}
