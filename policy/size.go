package policy

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
)

// DefaultMaxBytes is the default of [Options.MaxBytes].
const DefaultMaxBytes = 64 << 20

const (
	// bytesPerValue sets how many values of data a limit allows: parsed, each takes over a hundred bytes.
	bytesPerValue = 16
	// objectCost is how many values take the memory of one object.
	objectCost = 4
	// yamlMarkCost is how many values take the memory of the nodes that one mark of YAML can bring.
	yamlMarkCost = 4
	// maxMetadataBytes bounds one METADATA comment, which OPA parses as YAML in quadratic time.
	maxMetadataBytes = 64 << 10
	// entryBytes is what an entry of an archive costs besides its content.
	entryBytes = 512
)

// budget counts what is read against the limit on all policy files and data: a file before it is
// parsed, and an alias of YAML while it is expanded.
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

// take counts bytes and values of a file.
func (b *budget) take(name string, bytes, values int64) error {
	b.bytes, b.values = b.bytes+bytes, b.values+values
	switch {
	case b.bytes > b.limit:
		return b.tooLarge(name)
	case b.isSpent():
		const message = "%s: the data counts as more than %d values, one for every %d bytes of the limit (limits.policy_size)"
		return fmt.Errorf(message, name, b.limit/bytesPerValue, bytesPerValue)
	}
	return nil
}

// spendBundle unpacks an archive without keeping any of it. A damaged one is left to OPA to explain.
func (b *budget) spendBundle(name string, archive []byte) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return fmt.Errorf("bundle %s: archive read failed: %w", name, err)
	}
	entries := tar.NewReader(unzipped)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		size := entryBytes + int64(len(header.Name)) + min(header.Size, b.limit)
		if err := b.take("bundle "+name+": "+header.Name, size, 0); err != nil {
			return err
		}
	}
	return nil
}

// jsonCost estimates the values and keys in JSON by what separates them.
func jsonCost(content []byte) (values int64) {
	for _, c := range content {
		switch c {
		case ',', '[', ':':
			values++
		case '{':
			values += objectCost
		}
	}
	return values
}

// yamlCost estimates what the parser of YAML will hold by the marks that can start a node or a comment.
func yamlCost(content []byte) (values int64) {
	for i, c := range content {
		switch c {
		case ',', '[', '{', ':', '?', '#':
			values += yamlMarkCost
		case '-':
			if i+1 < len(content) && (content[i+1] <= ' ' || content[i+1] > '~') { // the latter may be a line break too
				values += yamlMarkCost
			}
		}
	}
	return values
}

// checkMetadataSize refuses Rego with a METADATA comment above maxMetadataBytes.
func checkMetadataSize(file, rego string) error {
	number, start, size := 0, 0, 0
	for line := range strings.Lines(rego) {
		number++
		switch comment, isComment := strings.CutPrefix(line, "#"); {
		case !isComment:
			start, size = 0, 0
		case start > 0:
			size += len(line)
		case strings.HasPrefix(strings.TrimSpace(comment), "METADATA"):
			start = number
		}
		if size > maxMetadataBytes {
			return fmt.Errorf("%s:%d: this METADATA is larger than the limit of %d bytes; move its tables to a data file", file, start, maxMetadataBytes)
		}
	}
	return nil
}
