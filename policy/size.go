package policy

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// DefaultMaxBytes is the default of [Options.MaxBytes].
const DefaultMaxBytes = 64 << 20

const (
	// bytesPerValue sets how many values of data a limit allows: parsed, each takes over a hundred bytes.
	bytesPerValue = 16
	// entryBytes is what an entry of an archive costs besides its content.
	entryBytes = 512
)

// budget counts what is read against the limit on all policy files and data, before any of it is parsed.
type budget struct{ limit, bytes, values int64 }

func (b *budget) tooLarge(name string) error {
	return fmt.Errorf("%s: policy files and data, unpacked, are larger than the limit (limits.policy_size) of %d bytes", name, b.limit)
}

func (b *budget) isSpent() bool { return b.bytes > b.limit || b.values > b.limit/bytesPerValue }

// read reads a file, unless it alone is too large.
func (b *budget) read(name, path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, b.limit+1))
	if int64(len(content)) > b.limit {
		return nil, b.tooLarge(name)
	}
	return content, err
}

// spend counts one file. A damaged archive is left to OPA to explain.
func (b *budget) spend(name string, content io.Reader) error {
	var values valueCounter
	n, _ := io.Copy(&values, io.LimitReader(content, b.limit-b.bytes+1))
	b.bytes += n
	if !strings.EqualFold(filepath.Ext(name), ".rego") && !strings.EqualFold(filepath.Ext(name), ".wasm") {
		b.values += int64(values)
	}
	switch {
	case b.bytes > b.limit:
		return b.tooLarge(name)
	case b.isSpent():
		return fmt.Errorf("%s: the data has more than %d values, one for every %d bytes of the limit (limits.policy_size)", name, b.limit/bytesPerValue, bytesPerValue)
	}
	return nil
}

// spendBundle unpacks an archive without keeping any of it.
func (b *budget) spendBundle(name string, archive []byte) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return fmt.Errorf("bundle %s: archive read failed: %w", name, err)
	}
	entries := tar.NewReader(unzipped)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		b.bytes += entryBytes + int64(len(header.Name))
		if err := b.spend("bundle "+name+": "+header.Name, entries); err != nil {
			return err
		}
	}
	return nil
}

// valueCounter estimates the values in JSON or YAML by what separates them.
type valueCounter int64

func (c *valueCounter) Write(p []byte) (int, error) {
	for _, separator := range []string{",", "[", "{", "- "} {
		*c += valueCounter(bytes.Count(p, []byte(separator)))
	}
	return len(p), nil
}
