package admin

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

func TestDisplayIsReadableAndSafe(t *testing.T) {
	for uri, want := range map[string]string{
		"/文章/é?q=中":                                "/文章/é?q=中",
		"/a b\x1b\u009b\u202e\u3000\xff":           "/a%20b%1B%C2%9B%E2%80%AE%E3%80%80%FF",
		"/%E4%B8%AD":                               "/%25E4%25B8%25AD",
		"/?X-Amz-Signature=s&key=k&keyword=w":      "/?X-Amz-Signature=hidden&key=hidden&keyword=w",
		"/token=1?author=me&apiKey=k&_wpnonce=abc": "/token=1?author=me&apiKey=hidden&_wpnonce=hidden",
	} {
		assert.Equal(t, "https://[::1]"+want, addressOf(true, "::1", uri).Display)
	}
}

func TestDescribePurge(t *testing.T) {
	assert.Equal(t, "url https://a.test/中?token=hidden and 1 more (soft)",
		DescribePurge(&purge.Request{URLs: []string{"https://me:hunter2@a.test/%E4%B8%AD?token=hunter2"}, Tags: []string{"t"}, Soft: true}))
	assert.Equal(t, "everything of a.test", DescribePurge(&purge.Request{All: true, Host: "a.test"}))
}
