// Package credential holds tokens and certificates whose files may be replaced while in use.
package credential

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
)

// A Rotator is a [File] of any type.
type Rotator interface {
	// Name is the setting that names the files.
	Name() string
	Paths() []string
	// Rotate takes in files that have changed. After an error the old value stays.
	Rotate() (changed bool, err error)
}

// File is the value of some files when they were last good. Get is safe for concurrent use.
type File[T any] struct {
	name   string
	paths  []string
	load   func() (T, error)
	digest string
	value  atomic.Pointer[T]
}

// newFile has no value yet.
func newFile[T any](name string, load func() (T, error), paths ...string) *File[T] {
	return &File[T]{name: name, load: load, paths: slices.DeleteFunc(paths, func(path string) bool { return path == "" })}
}

func open[T any](name string, load func() (T, error), paths ...string) (*File[T], error) {
	f := newFile(name, load, paths...)
	if _, err := f.Rotate(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, nil
}

// Get returns the value in force.
func (f *File[T]) Get() T { return *f.value.Load() }

// Name implements Rotator.
func (f *File[T]) Name() string { return f.name }

// Paths implements Rotator.
func (f *File[T]) Paths() []string { return f.paths }

// Rotate implements Rotator.
func (f *File[T]) Rotate() (changed bool, err error) {
	sum := sha256.New()
	for _, path := range f.paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // reading a pipe may never end
			return false, fmt.Errorf("%s: not a regular file", path)
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return false, err
		}
		_, _ = fmt.Fprintf(sum, "%d %s", len(content), content)
	}
	digest := string(sum.Sum(nil))
	if digest == f.digest {
		return false, nil
	}
	value, err := f.load()
	if err != nil {
		return false, err
	}
	f.value.Store(&value)
	f.digest = digest
	return true, nil
}
