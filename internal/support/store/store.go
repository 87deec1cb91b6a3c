// Package store is a small table of records on disk: versioned, locked, private,
// and whole after a crash.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var metaBucket, recordsBucket, formatKey = []byte("meta"), []byte("records"), []byte("format")

// errNewer is for a file that is not damaged, and must not be set aside.
var errNewer = errors.New("it was written by a newer registrar")

// Store holds records of type T as JSON, by key.
type Store[T any] struct {
	path string
	mu   sync.Mutex
	db   *bbolt.DB
}

// IsDiskTrouble reports whether err comes from a disk that is full or has become
// read-only. Unlike a wrong path or a missing right, that is no reason not to start.
func IsDiskTrouble(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EROFS)
}

// Open returns the store at path with all of its records. A damaged file is
// renamed and reported, and the store starts empty. On a read-only disk it can be
// read, and writes fail until the disk takes them again.
func Open[T any](path string, format int, log hclog.Logger) (*Store[T], map[string]T, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, err
	}
	s, records, err := open[T](path, format, false)
	if _, missing := os.Stat(path); errors.Is(err, syscall.EROFS) && missing == nil {
		log.Error("the store is on a read-only disk", "file", path)
		s, records, err = open[T](path, format, true)
	}
	_, isSystemError := errors.AsType[syscall.Errno](err) // such as a full or read-only disk
	switch {
	case err == nil:
		return s, records, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, nil, fmt.Errorf("%s is in use by another registrar", path)
	case errors.Is(err, errNewer) || isSystemError:
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	aside := fmt.Sprintf("%s.damaged-%d", path, time.Now().UnixNano())
	if err := os.Rename(path, aside); err != nil {
		return nil, nil, err
	}
	log.Error("the store is damaged; it was set aside, and starts empty", "file", aside, "error", err)
	return open[T](path, format, false)
}

func open[T any](path string, format int, readOnly bool) (_ *Store[T], records map[string]T, err error) {
	var db *bbolt.DB
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil { // bbolt trusts its pages
			err = fmt.Errorf("%v", r)
		}
		if err != nil && db != nil {
			_ = db.Close()
		}
	}()
	if db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: readOnly, PreLoadFreelist: true}); err != nil {
		return nil, nil, err
	}
	records = map[string]T{}
	var found int
	err = db.View(func(tx *bbolt.Tx) error {
		if tx.Bucket(metaBucket) == nil {
			return nil
		}
		found, _ = strconv.Atoi(string(tx.Bucket(metaBucket).Get(formatKey)))
		if found > format {
			return fmt.Errorf("%w, in format %d", errNewer, found)
		}
		return tx.Bucket(recordsBucket).ForEach(func(key, data []byte) error {
			var record T
			err := json.Unmarshal(data, &record)
			records[string(key)] = record
			return err
		})
	})
	if err == nil && found < format { // otherwise nothing is written, so that it opens on a full disk
		err = db.Update(func(tx *bbolt.Tx) error { return stamp(tx, format) })
	}
	return &Store[T]{path: path, db: db}, records, err
}

func stamp(tx *bbolt.Tx, format int) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	_, err = tx.CreateBucketIfNotExists(recordsBucket)
	return errors.Join(err, meta.Put(formatKey, []byte(strconv.Itoa(format))))
}

func (s *Store[T]) update(change func(*bbolt.Bucket) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db.IsReadOnly() {
		probe, err := os.OpenFile(s.path, os.O_RDWR, 0) // before the lock is given up
		if err != nil {
			return err
		}
		_, _ = probe.Close(), s.db.Close()
		db, err := bbolt.Open(s.path, 0o600, &bbolt.Options{Timeout: time.Second})
		if err != nil {
			return err
		}
		s.db = db
	}
	return s.db.Update(func(tx *bbolt.Tx) error { return change(tx.Bucket(recordsBucket)) })
}

// Put returns once the record is on disk.
func (s *Store[T]) Put(key string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.update(func(table *bbolt.Bucket) error { return table.Put([]byte(key), data) })
}

// Delete removes a record, if it is there.
func (s *Store[T]) Delete(key string) error {
	return s.update(func(table *bbolt.Bucket) error { return table.Delete([]byte(key)) })
}

// Close releases the file.
func (s *Store[T]) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.db.Close()
}
