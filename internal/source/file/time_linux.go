package file

import (
	"io/fs"
	"syscall"
	"time"
)

// changeTime is the inode's time, which tools that preserve modification times cannot set.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
