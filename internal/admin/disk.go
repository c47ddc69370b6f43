package admin

import (
	"github.com/dustin/go-humanize"

	"github.com/breakwater-cache/breakwater/store/disk"
)

func collectDisk(e emitter, u *disk.Usage) {
	var off int64
	if !u.Up {
		off = 1
	}
	e.gauge("disk_off", "1 while the disk tier takes no entries.", off)
	e.gauge("disk_bytes", "Bytes in the disk tier, with its index.", u.Bytes)
	e.gauge("disk_max_bytes", "The disk tier's max_size.", u.MaxBytes)
	e.gauge("disk_entries", "Entries in the disk tier, each slice as one.", int64(u.Entries))
	e.count("disk_reads_total", "Entries found on disk.", u.Reads)
	e.count("disk_writes_total", "Entries written to disk.", u.Writes)
	e.count("disk_evictions_total", "Entries evicted from disk for lack of room.", u.Evictions)
	e.count("disk_damaged_total", "Entries dropped because their files were damaged or gone.", u.Damaged)
	e.count("disk_errors_total", "Times that the disk tier was turned off.", u.Errors)
}

func checkDisk(tier *disk.Store) []Finding {
	const topic = "disk"
	if tier == nil {
		return nil
	}
	u := tier.Usage()
	size := func(n int64) string { return humanize.Bytes(uint64(n)) }
	switch {
	case !u.Up:
		return []Finding{gap(topic, "mend the disk; the tier then comes back by itself", "%s takes no entries: %s.", u.Directory, u.Cause)}
	case u.UsableBytes < u.MaxBytes/10*9:
		return []Finding{gap(topic, "free some space, or lower max_size in the `disk` block",
			"%s has room for only %s of its %s, since a tenth of the file system stays free.", u.Directory, size(u.UsableBytes), size(u.MaxBytes))}
	}
	return []Finding{fine(topic, "Entries survive a restart in %s, which holds %s of %s.", u.Directory, size(u.Bytes), size(u.MaxBytes))}
}
