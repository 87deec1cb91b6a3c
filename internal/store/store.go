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
type Store[T any] struct{ db *bbolt.DB }

// Open returns the store at path with all of its records. A damaged file is
// renamed and reported, and the store starts empty.
func Open[T any](path string, format int, log hclog.Logger) (*Store[T], map[string]T, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, err
	}
	s, records, err := open[T](path, format)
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
	return open[T](path, format)
}

func open[T any](path string, format int) (_ *Store[T], records map[string]T, err error) {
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
	if db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second}); err != nil {
		return nil, nil, err
	}
	records = map[string]T{}
	return &Store[T]{db}, records, db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists(metaBucket)
		if err != nil {
			return err
		}
		if found, _ := strconv.Atoi(string(meta.Get(formatKey))); found > format {
			return fmt.Errorf("%w, in format %d", errNewer, found)
		}
		table, err := tx.CreateBucketIfNotExists(recordsBucket)
		if err != nil {
			return err
		}
		return errors.Join(meta.Put(formatKey, []byte(strconv.Itoa(format))), table.ForEach(func(key, data []byte) error {
			var record T
			err := json.Unmarshal(data, &record)
			records[string(key)] = record
			return err
		}))
	})
}

// Put returns once the record is on disk.
func (s *Store[T]) Put(key string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(recordsBucket).Put([]byte(key), data) })
}

// Delete removes a record, if it is there.
func (s *Store[T]) Delete(key string) error {
	return s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(recordsBucket).Delete([]byte(key)) })
}

// Close releases the file.
func (s *Store[T]) Close() error { return s.db.Close() }
