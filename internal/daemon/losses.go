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

// extent is the largest size that a file has had since the version in force was loaded.
type extent struct {
	size int64
	// short is set while it is gone or shorter.
	short *shortfall
}

type shortfall struct {
	size     int64
	gone     bool
	since    time.Time
	believed bool
}

// note takes a survey. A shortfall that changes its size starts to wait anew.
func (l losses) note(s survey, now time.Time) {
	maps.DeleteFunc(l, func(file surveyed, _ extent) bool { return s[file.root].files == nil }) // no setting names it any more
	for file, known := range l {
		state, present := s[file.root].files[file.path]
		switch {
		case present && state.size >= known.size:
			delete(l, file)
		case known.short == nil || known.short.size != state.size || known.short.gone == present:
			l[file] = extent{size: known.size, short: &shortfall{size: state.size, gone: !present, since: now}}
		case now.Sub(known.short.since) >= lossDelay:
			known.short.believed = true
		}
	}
	for root, t := range s {
		for path, state := range t.files {
			if file := (surveyed{root, path}); l[file].short == nil {
				l[file] = extent{size: state.size}
			}
		}
	}
}

// believe ends the wait of every shortfall.
func (l losses) believe() {
	for _, known := range l {
		if known.short != nil {
			known.short.believed = true
		}
	}
}

// accept makes the believed sizes those to go by. It is only for a load that has succeeded,
// since half of a file is longer than the empty one on which a load has failed.
func (l losses) accept() {
	for file, known := range l {
		switch {
		case known.short == nil || !known.short.believed:
		case known.short.gone:
			delete(l, file)
		default:
			l[file] = extent{size: known.short.size}
		}
	}
}

// inDoubt reports whether any file is yet to stay gone or short for long enough.
func (l losses) inDoubt() bool {
	for _, known := range l {
		if known.short != nil && !known.short.believed {
			return true
		}
	}
	return false
}
