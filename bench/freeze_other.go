//go:build !unix

package main

func (*server) freeze() {}

func (*server) thaw() {}
