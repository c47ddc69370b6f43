// Package e2e has only tests: those that run Caddy as a process of its own,
// with Redis, WordPress, a browser or the command line.
package e2e
