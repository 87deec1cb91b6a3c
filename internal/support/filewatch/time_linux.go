package filewatch

import (
	"io/fs"
	"syscall"
	"time"
)

// ChangeTime is the inode's time, which tools that preserve modification times cannot set.
func ChangeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
