// Package release packs a folder of policies, plugins and their settings as one OPA bundle, and unpacks it.
package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

const (
	// ConfigFile is the file of a release that names the others.
	ConfigFile = "registrar.hcl"
	// manifestFile is OPA's, and has the version of the format.
	manifestFile = ".manifest"
	format       = 1
	maxFiles     = 10_000
)

var errNoRelease = errors.New("it is not a release of registrar; make one with `registrar fleet pack`")

type manifest struct {
	Metadata struct {
		Format int `json:"registrar_release"`
	} `json:"metadata"`
}

// Digest identifies an archive.
func Digest(archive []byte) string { return fmt.Sprintf("%x", sha256.Sum256(archive)) }

// Pack returns the archive of a folder's ConfigFile and of some of its other files. The same files give the same bytes.
func Pack(dir string, files []string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	names := []string{ConfigFile}
	for _, file := range files {
		name, err := filepath.Rel(dir, file)
		if err != nil {
			return nil, err
		}
		names = append(names, filepath.ToSlash(name))
	}
	slices.Sort(names)

	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	add := func(name string, content []byte) error {
		err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))})
		if err == nil {
			_, err = w.Write(content)
		}
		return err
	}
	var m manifest
	m.Metadata.Format = format
	encoded, _ := json.Marshal(m) // a number
	errs := []error{add(manifestFile, encoded)}
	for _, name := range slices.Compact(names) {
		content, err := root.ReadFile(name)
		if err != nil {
			return nil, fmt.Errorf("%s must be a file inside the release's folder, and no link out of it: %w", filepath.Join(dir, name), err)
		}
		errs = append(errs, add(name, content))
	}
	err = errors.Join(append(errs, w.Close(), zipped.Close())...)
	return archive.Bytes(), err
}

// Unpack writes an archive's files into a folder. It leaves alone those that are there already, so
// that a release that was unpacked once can be checked on a disk that is full.
func Unpack(archive []byte, dir string, maxBytes int64) error {
	zipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return errNoRelease
	} else if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	r, left := tar.NewReader(zipped), maxBytes
	for n := 0; ; n++ {
		header, err := r.Next()
		switch {
		case errors.Is(err, io.EOF) && n > 0:
			return nil
		case errors.Is(err, io.EOF):
			return errNoRelease
		case err != nil:
			return err
		case header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name):
			return fmt.Errorf("%q is no plain file inside the release", header.Name)
		case header.Size > left || n > maxFiles:
			return fmt.Errorf("unpacked, it is over the limit (limits.policy_size and limits.plugin_size together) of %d bytes, or has over %d files", maxBytes, maxFiles)
		}
		left -= header.Size
		content, err := io.ReadAll(r)
		if err == nil && n == 0 {
			err = checkManifest(header.Name, content)
		} else if err == nil {
			err = writeIfDifferent(root, header.Name, content)
		}
		if err != nil {
			return err
		}
	}
}

// Text returns all that an archive from [Pack] holds as one text, to be searched.
func Text(archive []byte) string {
	zipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return ""
	}
	text, _ := io.ReadAll(zipped) // Pack has written it
	return string(text)
}

func checkManifest(name string, content []byte) error {
	var m manifest
	switch {
	case name != manifestFile || json.Unmarshal(content, &m) != nil || m.Metadata.Format == 0:
		return errNoRelease
	case m.Metadata.Format != format:
		return fmt.Errorf("it has the format %d, and this registrar reads %d; upgrade it", m.Metadata.Format, format)
	}
	return nil
}

func writeIfDifferent(root *os.Root, name string, content []byte) error {
	if existing, err := root.ReadFile(name); err == nil && bytes.Equal(existing, content) {
		return nil
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return root.WriteFile(name, content, 0o600)
}
