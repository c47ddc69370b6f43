package disk

import "golang.org/x/sys/windows"

const openQuickly = 0

// space returns the bytes of a path's file system that are free to use, and all of them.
func space(path string) (free, total int64, err error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, 0, err
	}
	var available, all uint64
	err = windows.GetDiskFreeSpaceEx(name, &available, &all, nil)
	return int64(available), int64(all), err
}
