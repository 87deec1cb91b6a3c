package file

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/source/definition"
)

// lingering keeps top-level checks declared for a while after they have gone. A file that is cut
// before one is valid, and its service might be admitted only because the check is missing.
type lingering struct {
	// declared are the checks of the last scan.
	declared []definition.Check
	gone     []goneCheck
}

type goneCheck struct {
	definition.Check
	// since is when the wait began. It does not while the file is damaged, and may still hold the check.
	since         time.Time
	inDamagedFile bool
}

// update takes a scan, and reports whether a check has ceased to linger.
func (l *lingering) update(sc *scan, now time.Time) (expired bool) {
	for _, c := range l.declared {
		l.gone = append(l.gone, goneCheck{Check: c, since: now})
	}
	l.declared = nil
	ids := map[model.ScopedID]bool{}
	for _, f := range sc.files {
		for _, c := range f.Checks {
			l.declared, ids[c.ScopedID()] = append(l.declared, c), true
		}
	}
	l.gone = slices.DeleteFunc(l.gone, func(c goneCheck) bool { return ids[c.ScopedID()] })

	for i, c := range l.gone {
		p := sc.cache[c.Origin]
		l.gone[i].inDamagedFile = p != nil && isDamaged(p.file)
		if c.inDamagedFile {
			l.gone[i].since = now
		}
	}
	before := len(l.gone)
	l.gone = slices.DeleteFunc(l.gone, func(c goneCheck) bool { return !c.inDamagedFile && now.Sub(c.since) >= removalDelay })
	return len(l.gone) < before
}

// waits reports whether time alone will end the lingering of a check.
func (l *lingering) waits() bool {
	return slices.ContainsFunc(l.gone, func(c goneCheck) bool { return !c.inDamagedFile })
}

func isDamaged(f definition.File) bool {
	return f.Blank || slices.ContainsFunc(f.Problems, func(p model.Problem) bool { return !p.Warning })
}

// file returns the lingering checks whose services files declare, but for those that have moved into a service.
func (l *lingering) file(files []definition.File) (lingers definition.File) {
	if len(l.gone) == 0 {
		return lingers
	}
	services, checks := map[model.ScopedID]bool{}, map[model.ScopedID]bool{}
	for _, f := range files {
		for _, entry := range f.Entries {
			for s := &entry.Service; s != nil; s = s.Sidecar() {
				for _, namespace := range []string{s.Namespace, ""} { // a check need not name it
					services[model.NewScopedID(namespace, s.ID).On(definition.NodeOf(entry))] = true
					for _, c := range s.Checks {
						checks[model.NewScopedID(namespace, c.ID).On(definition.NodeOf(entry))] = true
					}
				}
			}
		}
	}
	for _, c := range l.gone {
		if id := c.ScopedID(); services[id.With(c.ServiceID)] && !checks[id] {
			lingers.Checks = append(lingers.Checks, c.Check)
		}
	}
	return lingers
}
