//go:build !linux

package filewatch

import (
	"io/fs"
	"time"
)

// ChangeTime is when a file was last modified.
func ChangeTime(info fs.FileInfo) time.Time { return info.ModTime() }
