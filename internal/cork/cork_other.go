//go:build !linux

package cork

func (Socket) set(int) {}
