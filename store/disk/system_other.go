//go:build !linux && !darwin && !freebsd && !windows

package disk

const openQuickly = 0

// space returns a total of 0, which means that it is not known.
func space(string) (free, total int64, err error) { return 0, 0, nil }
