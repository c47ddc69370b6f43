package dashboard

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func askStats(h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://127.0.0.1:2020/cache/stats", nil))
	return w
}

func TestFailuresAreToldApart(t *testing.T) {
	for _, c := range []struct {
		status      int
		text, cause string
	}{
		{502, "dial tcp 127.0.0.1:1: connect: connection refused", "stopped"},
		{502, "dial unix /run/caddy.sock: connect: no such file or directory", "stopped"},
		{502, "dial unix /run/caddy.sock: connect: permission denied", "unreachable"},
		{404, "the running config has no cache", "no-cache"},
		{403, "host not allowed: refused.example", "failing"},
		{500, "out of memory", "failing"},
	} {
		w := askStats(handler(func(string, string, io.Reader) ([]byte, int, error) { return nil, c.status, errors.New(c.text) }))
		assert.Equal(t, c.status, w.Code)
		assert.JSONEq(t, `{"cause": "`+c.cause+`", "error": "`+c.text+`"}`, w.Body.String())
	}
}

func TestFrozenCaddyHoldsFewConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		thawed := make(chan struct{})
		var calls atomic.Int64
		h := handler(func(string, string, io.Reader) ([]byte, int, error) {
			calls.Add(1)
			<-thawed
			return []byte("{}"), http.StatusOK, nil
		})
		for range 3 * maxCalls {
			assert.Contains(t, askStats(h).Body.String(), `"cause":"frozen"`)
		}
		assert.EqualValues(t, maxCalls, calls.Load())
		close(thawed)
		assert.Equal(t, http.StatusOK, askStats(h).Code)
	})
}
