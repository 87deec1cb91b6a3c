package release_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// FuzzUnpack varies the tar stream, since few changes to a gzip stream get past its checks.
func FuzzUnpack(f *testing.F) {
	const limit = 200
	source := f.TempDir()
	testenv.WriteFile(f, filepath.Join(source, release.ConfigFile), `policy_paths = ["p"]`)
	testenv.WriteFile(f, source+"/p/a.rego", "package registrar.a")
	packed, err := release.Pack(source, []string{source + "/p/a.rego"})
	testenv.Must(f, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	testenv.Must(f, err)
	seed, err := io.ReadAll(unzipped)
	testenv.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, stream []byte) {
		var archive bytes.Buffer
		zipped, _ := gzip.NewWriterLevel(&archive, gzip.NoCompression)
		_, _ = zipped.Write(stream) // to memory
		testenv.Must(t, zipped.Close())
		around, written := t.TempDir(), 0
		_ = release.Unpack(archive.Bytes(), around+"/release", limit) // what it leaves counts either way
		testenv.Must(t, filepath.WalkDir(around, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			if written += len(testenv.ReadFile(t, path)); written > limit || !entry.Type().IsRegular() || !strings.HasPrefix(path, around+"/release/") {
				t.Errorf("it has written %s, and %d bytes", path, written)
			}
			return nil
		}))
	})
}
