package file

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/support/filewatch"
)

// scan is one pass over the paths.
type scan struct {
	*Source
	touched filewatch.Touched
	// items are in the order found. readers fill in those that must be read.
	items   []item
	readers errgroup.Group
	// locations are the real paths of the files found, so that two ways to one file count once.
	locations map[string]bool
	listings  map[string][]fs.DirEntry
	// links are the files that lead outside their folders.
	links []string

	files   []definition.File
	skipped []model.Skipped
	changed bool
}

type item struct {
	origin string
	*parsed
}

// scan trusts the cache for what events have not named, if touched is set. It does
// not for a withdrawal, since what is missing may have moved to where no event comes from.
func (s *Source) scan(touched filewatch.Touched) *scan {
	n := len(s.cache)
	sc := &scan{Source: s, touched: touched, items: make([]item, 0, n), locations: make(map[string]bool, n)}
	sc.files = make([]definition.File, 0, n+1) // and one for the checks that linger
	sc.listings = map[string][]fs.DirEntry{}
	sc.readers.SetLimit(runtime.GOMAXPROCS(0))
	for _, path := range s.opts.Paths {
		sc.readPath(path)
	}
	_ = sc.readers.Wait() // each failure is a problem of its item
	sc.refuseSettingsAlone()

	seen := make(map[string]*parsed, len(sc.items))
	for _, it := range sc.items {
		if seen[it.origin] == nil {
			old := s.cache[it.origin]
			if old == nil || old != it.parsed && !reflect.DeepEqual(old.file, it.file) {
				sc.changed = true
			} else {
				it.file = old.file // which the engine holds too, and so compares at a glance
			}
			seen[it.origin], sc.files = it.parsed, append(sc.files, it.file)
		}
	}
	if touched != nil && withdraws(s.cache, seen) {
		return s.scan(nil)
	}
	sc.skipDamaged()
	sc.changed = sc.changed || s.cache == nil || len(seen) != len(s.cache) || !reflect.DeepEqual(sc.skipped, s.lastSkipped)
	s.cache, s.folders, s.lastSkipped = seen, sc.listings, sc.skipped
	return sc
}

// refuseSettingsAlone keeps a forgotten --config from reading as a source that has withdrawn all its services.
func (sc *scan) refuseSettingsAlone() {
	isDefinitions := func(it item) bool {
		return len(it.file.Entries) > 0 || !it.file.IsSettings && len(it.file.Problems) == 0
	}
	i := slices.IndexFunc(sc.items, func(it item) bool { return it.file.IsSettings })
	if i >= 0 && !sc.opts.AllowEmpty && !slices.ContainsFunc(sc.items, isDefinitions) {
		err := errors.New("this is registrar's own configuration or table cases, and no file of definitions is given; is --config missing?")
		sc.items[i].parsed = new(unreadable(sc.items[i].origin, err))
	}
}

// withdraws reports whether a file has gone, or has lost a service or a top-level check.
func withdraws(before, after map[string]*parsed) bool {
	for origin, old := range before {
		now := after[origin]
		if now == old {
			continue
		}
		if now == nil ||
			lacksAny(now.file.Entries, old.file.Entries, entryID) ||
			lacksAny(now.file.Checks, old.file.Checks, definition.Check.ScopedID) {
			return true
		}
	}
	return false
}

func entryID(e model.Entry) model.ScopedID { return e.Service.ScopedID().On(definition.NodeOf(e)) }

func lacksAny[T any](list, wanted []T, id func(T) model.ScopedID) bool {
	has := make(map[model.ScopedID]bool, len(list))
	for _, element := range list {
		has[id(element)] = true
	}
	return slices.ContainsFunc(wanted, func(element T) bool { return !has[id(element)] })
}

func (sc *scan) snapshot() model.Snapshot {
	snapshot := definition.Join(sc.files...)
	snapshot.Skipped = sc.skipped
	if sc.opts.External != nil {
		definition.MarkNodes(snapshot, sc.opts.Owner, sc.opts.Name)
	}
	for i := range snapshot.Entries {
		snapshot.Entries[i].Executor, snapshot.Entries[i].Provider = sc.opts.Executor, sc.opts.Provider
	}
	return snapshot
}

func unreadable(path string, err error) parsed {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return parsed{file: definition.File{Problems: []model.Problem{{Origin: path, Message: err.Error()}}}}
}

func (sc *scan) problem(path string, err error, warning bool) {
	p := unreadable(path, err)
	p.file.Problems[0].Warning = warning
	sc.items = append(sc.items, item{path, &p})
}

func (sc *scan) readPath(path string) {
	if path == Stdin {
		const origin = "<stdin>"
		sc.items = append(sc.items, item{origin, new(sc.parse(origin, sc.opts.Stdin, nil))})
		return
	}
	if path == "" {
		sc.problem(path, errors.New(`a path is empty; "." is the working folder`), false)
		return
	}
	path = filepath.Clean(path)
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		sc.readFile(path, realPath(path), sc.opts.Poll == 0)
		return
	}
	// Resolving the folder once keeps a swap from mixing two versions of it.
	folder := realPath(path)
	entries, err := sc.list(folder)
	if err != nil {
		sc.problem(path, err, false)
		return
	}

	found, originPrefix, locationPrefix := false, prefixOf(path), prefixOf(folder)
	for _, entry := range entries {
		origin, location := originPrefix+entry.Name(), locationPrefix+entry.Name()
		switch {
		case isHidden(entry.Name()):
			sc.skip(origin, entry)
		case !entry.IsDir() && isDefinition(entry):
			found = true
			if entry.Type()&fs.ModeSymlink != 0 {
				location, sc.links = realPath(location), append(sc.links, origin)
			}
			sc.readFile(origin, location, false)
		case !entry.Type().IsRegular() && !slices.ContainsFunc(sc.opts.Paths, func(p string) bool { return realPath(p) == realPath(location) }):
			if inside, _ := os.ReadDir(location); slices.ContainsFunc(inside, isDefinition) {
				sc.problem(origin, errors.New("as in Consul, a folder inside a folder is not read; name it as a path of its own"), true)
				sc.skipFolder(origin, inside)
			}
		case entry.Type().IsRegular() && !slices.Contains(sc.opts.Paths, origin):
			sc.skip(origin, entry)
		}
	}
	if !found && !sc.opts.AllowEmpty {
		sc.problem(path, errors.New("no .hcl or .json file here, which may be a lost mount; use --allow-empty if it is meant to be empty"), false)
	}
}

// list reuses a folder's last listing if no event contradicts it, as after most saves.
func (sc *scan) list(folder string) (entries []fs.DirEntry, err error) {
	entries, unchanged := sc.folders[folder]
	for location := range sc.touched {
		unchanged = unchanged && (filepath.Dir(location) != folder || isAsListed(location, entries))
	}
	if !unchanged || sc.touched == nil {
		entries, err = os.ReadDir(folder)
	}
	if err == nil {
		sc.listings[folder] = entries
	}
	return entries, err
}

// isAsListed holds for a regular file that was listed as one, and for an unlisted name that is gone again.
func isAsListed(location string, entries []fs.DirEntry) bool {
	i, listed := slices.BinarySearchFunc(entries, filepath.Base(location), func(e fs.DirEntry, name string) int { return strings.Compare(e.Name(), name) })
	info, err := os.Lstat(location)
	if !listed {
		return errors.Is(err, fs.ErrNotExist)
	}
	return err == nil && info.Mode().IsRegular() && entries[i].Type().IsRegular()
}

// prefixOf is what a name must follow to be joined to a folder, without cleaning each path anew.
func prefixOf(folder string) string { return strings.TrimSuffix(filepath.Join(folder, "x"), "x") }

// realPath returns an absolute path without links, or else path, for its reader to fail on.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		if resolved, err := filepath.EvalSymlinks(absolute); err == nil {
			return resolved
		}
	}
	return path
}

func isHidden(name string) bool { return strings.IndexAny(name, ".#~") == 0 }

func isDefinition(entry fs.DirEntry) bool {
	extension := strings.ToLower(filepath.Ext(entry.Name()))
	return !isHidden(entry.Name()) && (extension == ".hcl" || extension == ".json")
}

// readFile reads a pipe only if allowed to, since that may block for ever.
func (sc *scan) readFile(origin, location string, allowPipe bool) {
	if sc.locations[location] {
		return
	}
	sc.locations[location] = true
	old := sc.cache[origin]
	if old != nil && old.location == location && sc.touched != nil && !sc.touched[location] {
		sc.items = append(sc.items, item{origin, old})
		return
	}
	info, err := os.Stat(location)
	if err == nil && !info.Mode().IsRegular() && !allowPipe {
		err = errors.New("not a regular file")
	}
	switch {
	case err != nil:
		sc.problem(origin, err, false)
	case old != nil && old.location == location && old.stillHolds(info):
		sc.items = append(sc.items, item{origin, old})
	default:
		p := new(parsed)
		sc.items = append(sc.items, item{origin, p})
		sc.readers.Go(func() error {
			*p = sc.open(origin, location, info)
			return nil
		})
	}
}

func (p *parsed) stillHolds(now fs.FileInfo) bool {
	return os.SameFile(p.info, now) && p.info.Size() == now.Size() &&
		filewatch.ChangeTime(p.info).Equal(filewatch.ChangeTime(now)) && p.read.Sub(filewatch.ChangeTime(now)) > clockGrain
}

func (s *Source) open(origin, location string, info fs.FileInfo) parsed {
	file, err := os.Open(location)
	if err != nil {
		return unreadable(origin, err)
	}
	defer func() { _ = file.Close() }()
	p := s.parse(origin, file, info)
	if p.info != nil {
		p.location = location
	}
	return p
}

func (s *Source) parse(origin string, r io.Reader, info fs.FileInfo) parsed {
	started := time.Now()
	content, err := io.ReadAll(io.LimitReader(r, int64(s.opts.Limits.Bytes)+1))
	if err != nil {
		return unreadable(origin, err)
	}
	parse := definition.Parse
	if s.opts.External != nil {
		parse = s.opts.External.Parse
	}
	file := parse(origin, content, s.opts.Limits)
	switch {
	case file.Blank && s.opts.AllowEmpty:
		file = definition.File{}
	case file.Blank && (info == nil || !info.Mode().IsRegular()):
		return unreadable(origin, errors.New("the input is empty, so the command before may have failed; use --allow-empty if it is meant to be"))
	}
	return parsed{info: info, read: started, file: file}
}
