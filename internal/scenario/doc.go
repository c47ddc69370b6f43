// Package scenario holds the tests that put a scripted origin behind a real Caddy.
package scenario
