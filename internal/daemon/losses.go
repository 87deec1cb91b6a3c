package daemon

import (
	"maps"
	"time"
)

// lossDelay is how long a file must stay gone, or shorter than it was, before that is believed.
// Half of a policy or of its data may well load, and allow what the whole denies.
const lossDelay = 2 * time.Second

// losses tell a file that is being written from one that has been cut or deleted on purpose.
type losses map[surveyed]extent

// surveyed is a file in the tree of a path.
type surveyed struct{ root, path string }

// extent is the size that a file is believed to have.
type extent struct {
	size int64
	// doubt is set while it is gone or shorter.
	doubt *shortfall
}

type shortfall struct {
	size  int64
	gone  bool
	since time.Time
}

// note takes a survey. A shortfall that changes its size starts to wait anew.
func (l losses) note(s survey, now time.Time) {
	maps.DeleteFunc(l, func(file surveyed, _ extent) bool { return s[file.root].files == nil }) // no setting names it any more
	for file, known := range l {
		state, present := s[file.root].files[file.path]
		switch {
		case present && state.size >= known.size:
			delete(l, file)
		case known.doubt == nil || known.doubt.size != state.size || known.doubt.gone == present:
			l[file] = extent{size: known.size, doubt: &shortfall{size: state.size, gone: !present, since: now}}
		case now.Sub(known.doubt.since) >= lossDelay:
			delete(l, file)
		}
	}
	for root, t := range s {
		for path, state := range t.files {
			if file := (surveyed{root, path}); l[file].doubt == nil {
				l[file] = extent{size: state.size}
			}
		}
	}
}

// inDoubt reports whether any file is yet to stay gone or short for long enough.
func (l losses) inDoubt() bool {
	for _, known := range l {
		if known.doubt != nil {
			return true
		}
	}
	return false
}
