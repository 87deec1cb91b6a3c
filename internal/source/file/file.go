// Package file is the source for Consul's definition files.
package file

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/definition"
	"github.com/policy-registrar/registrar/internal/watch"
)

const (
	// removalDelay outlasts an editor's save, so a half-saved file removes nothing.
	removalDelay = 2 * time.Second
	// clockGrain is the coarsest modification time of a file system. A file that is
	// younger may change again without its time changing.
	clockGrain = 2 * time.Second
	// Stdin is the path that stands for standard input.
	Stdin = "-"
)

// Options configure a Source.
type Options struct {
	Name string
	// Paths are files and folders. As in Consul, folders are not searched further down.
	Paths []string
	// AllowEmpty takes a folder without definition files as meant, not as a lost mount.
	AllowEmpty bool
	// Poll, if set, makes the source follow its files, and look at least this often.
	Poll   time.Duration
	Limits definition.Limits
	Stdin  io.Reader
	// Executor, if set, runs the script checks.
	Executor core.Executor
}

// Source is a core.Source.
type Source struct {
	opts  Options
	cache map[string]parsed
}

// parsed is a file as it was last read.
type parsed struct {
	info fs.FileInfo
	read time.Time
	file definition.File
}

// New returns a source that has read nothing yet.
func New(opts Options) *Source {
	opts.Limits = opts.Limits.WithDefaults()
	return &Source{opts: opts}
}

// Info implements core.Source.
func (s *Source) Info() core.SourceInfo {
	return core.SourceInfo{Kind: "file", Name: s.opts.Name, RemovalDelay: removalDelay}
}

// Run implements core.Source.
func (s *Source) Run(ctx context.Context, publish func(core.Snapshot)) error {
	if s.opts.Poll == 0 {
		// Nothing can interrupt the reading of a pipe, so it is left behind.
		read := make(chan core.Snapshot, 1)
		go func() { read <- s.Read() }()
		select {
		case snapshot := <-read:
			publish(snapshot)
		case <-ctx.Done():
		}
		return nil
	}
	watch.Loop(ctx, s.opts.Poll, func() []string {
		sc := s.scan()
		if sc.changed {
			publish(sc.snapshot())
		}
		return slices.Concat(s.opts.Paths, sc.links)
	})
	return nil
}

// Read returns what the files declare now.
func (s *Source) Read() core.Snapshot { return s.scan().snapshot() }

// scan is one pass over the paths.
type scan struct {
	*Source
	files []definition.File
	seen  map[string]parsed
	// locations are the real paths of the files read, so that two ways to one file count once.
	locations map[string]bool
	// links are the files that lead outside their folders.
	links   []string
	changed bool
}

func (s *Source) scan() *scan {
	sc := &scan{Source: s, seen: map[string]parsed{}, locations: map[string]bool{}}
	for _, path := range s.opts.Paths {
		sc.readPath(path)
	}
	sc.changed = sc.changed || s.cache == nil || len(sc.seen) != len(s.cache)
	s.cache = sc.seen
	return sc
}

func (sc *scan) snapshot() core.Snapshot {
	snapshot := definition.Join(sc.files...)
	for i := range snapshot.Entries {
		snapshot.Entries[i].Executor = sc.opts.Executor
	}
	return snapshot
}

func (sc *scan) add(key string, p parsed) {
	if _, twice := sc.seen[key]; twice {
		return
	}
	old, known := sc.cache[key]
	sc.changed = sc.changed || !known || !reflect.DeepEqual(old.file, p.file)
	sc.seen[key], sc.files = p, append(sc.files, p.file)
}

func (sc *scan) problem(path string, err error, warning bool) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	sc.add(path, parsed{file: definition.File{Problems: []core.Problem{{Origin: path, Message: err.Error(), Warning: warning}}}})
}

func (sc *scan) readPath(path string) {
	if path == Stdin {
		sc.parse("<stdin>", sc.opts.Stdin, nil)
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
	entries, err := os.ReadDir(folder)
	if err != nil {
		sc.problem(path, err, false)
		return
	}

	found := false
	for _, entry := range entries {
		origin, location := filepath.Join(path, entry.Name()), filepath.Join(folder, entry.Name())
		switch {
		case isHidden(entry.Name()):
		case !entry.IsDir() && isDefinition(entry):
			found = true
			if entry.Type()&fs.ModeSymlink != 0 {
				location, sc.links = realPath(location), append(sc.links, origin)
			}
			sc.readFile(origin, location, false)
		case !entry.Type().IsRegular() && !slices.ContainsFunc(sc.opts.Paths, func(p string) bool { return realPath(p) == realPath(location) }):
			if inside, _ := os.ReadDir(location); slices.ContainsFunc(inside, isDefinition) {
				sc.problem(origin, errors.New("as in Consul, a folder inside a folder is not read; name it as a path of its own"), true)
			}
		}
	}
	if !found && !sc.opts.AllowEmpty {
		sc.problem(path, errors.New("no .hcl or .json file here, which may be a lost mount; use --allow-empty if it is meant to be empty"), false)
	}
}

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
	info, err := os.Stat(location)
	if err == nil && !info.Mode().IsRegular() && !allowPipe {
		err = errors.New("not a regular file")
	}
	if err != nil {
		sc.problem(origin, err, false)
		return
	}
	if old := sc.cache[origin]; old.info != nil && os.SameFile(old.info, info) && old.info.Size() == info.Size() &&
		changeTime(old.info).Equal(changeTime(info)) && old.read.Sub(changeTime(info)) > clockGrain {
		sc.add(origin, old)
		return
	}
	file, err := os.Open(location)
	if err != nil {
		sc.problem(origin, err, false)
		return
	}
	defer func() { _ = file.Close() }()
	sc.parse(origin, file, info)
}

func (sc *scan) parse(origin string, r io.Reader, info fs.FileInfo) {
	started := time.Now()
	content, err := io.ReadAll(io.LimitReader(r, int64(sc.opts.Limits.Bytes)+1))
	if err != nil {
		sc.problem(origin, err, false)
		return
	}
	file := definition.Parse(origin, content, sc.opts.Limits)
	switch {
	case file.Blank && sc.opts.AllowEmpty:
		file.Problems = nil
	case file.Blank && (info == nil || !info.Mode().IsRegular()):
		sc.problem(origin, errors.New("the input is empty, so the command before may have failed; use --allow-empty if it is meant to be"), false)
		return
	}
	sc.add(origin, parsed{info: info, read: started, file: file})
}
