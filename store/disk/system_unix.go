//go:build linux || darwin || freebsd

package disk

import "syscall"

// openQuickly means nothing for a regular file. It saves the four system calls with
// which package os would set that flag and clear it again.
const openQuickly = syscall.O_NONBLOCK

// space returns the bytes of a path's file system that are free to use, and all of them.
func space(path string) (free, total int64, err error) {
	var fs syscall.Statfs_t
	err = syscall.Statfs(path, &fs)
	unit := float64(fs.Bsize) // the types of the fields depend on the system
	return int64(min(float64(fs.Bavail)*unit, 1<<62)), int64(min(float64(fs.Blocks)*unit, 1<<62)), err
}
