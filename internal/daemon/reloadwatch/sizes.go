package reloadwatch

import (
	"maps"
	"time"
)

const (
	// shrinkDelay is how long a file must stay gone, or shorter than it was, before it may be loaded.
	// Half of a policy or of its data may well load, and allow what the whole denies.
	shrinkDelay = 2 * time.Second
	// gone is the size of a file that does not exist.
	gone = -1
)

// sizes tell a file that is still being written from one that was shortened or deleted on purpose.
type sizes map[fileKey]*fileSize

// fileKey names a file in the tree of a path.
type fileKey struct{ root, path string }

type fileSize struct {
	// largest is the most that the file has held since the version in force was loaded.
	largest int64
	// current has been its size since that time. It is confirmed once that has lasted for shrinkDelay.
	current   int64
	since     time.Time
	confirmed bool
}

// update takes in a snapshot. A file whose size has changed starts to wait anew.
func (all sizes) update(s snapshot, now time.Time) {
	maps.DeleteFunc(all, func(key fileKey, _ *fileSize) bool { return s[key.root].files == nil }) // no setting names it
	for root, t := range s {
		for path := range t.files {
			if key := (fileKey{root, path}); all[key] == nil {
				all[key] = &fileSize{current: gone}
			}
		}
	}
	for key, file := range all {
		size := int64(gone)
		if state, exists := s[key.root].files[key.path]; exists {
			size = state.size
		}
		if size != file.current {
			*file = fileSize{largest: max(file.largest, size), current: size, since: now}
		} else if now.Sub(file.since) >= shrinkDelay {
			file.confirmed = true
		}
	}
}

// confirmAll ends every wait.
func (all sizes) confirmAll() {
	for _, file := range all {
		file.confirmed = true
	}
}

// accept makes the confirmed sizes those to compare with. It is only for a load that has succeeded:
// after one that failed on an empty file, half of that file would count as growth.
func (all sizes) accept() {
	for key, file := range all {
		if file.confirmed && file.current == gone {
			delete(all, key)
		} else if file.confirmed {
			file.largest = file.current
		}
	}
}

// isWaiting reports whether any file is gone or shorter, and has not yet been so for long enough.
func (all sizes) isWaiting() bool {
	for _, file := range all {
		if file.current < file.largest && !file.confirmed {
			return true
		}
	}
	return false
}
