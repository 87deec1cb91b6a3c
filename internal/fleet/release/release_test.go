package release_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func folder(t *testing.T) (dir string, files []string) {
	dir = t.TempDir()
	for _, name := range []string{release.ConfigFile, "policies/a.rego", "b.wasm"} {
		files = append(files, filepath.Join(dir, name))
		testenv.WriteFile(t, filepath.Join(dir, name), "content of "+name)
	}
	return dir, files
}

func TestTheSameFilesGiveTheSameArchive(t *testing.T) {
	dir, files := folder(t)
	first, err := release.Pack(dir, files)
	testenv.Must(t, err)
	dir, files = folder(t)
	testenv.WriteFile(t, filepath.Join(dir, "notes.txt"), "not named")
	testenv.Must(t, os.Chtimes(files[1], time.Time{}, time.Unix(1, 0)))
	second, err := release.Pack(dir, []string{files[2], files[1], files[2]})
	testenv.Must(t, err)
	if release.Digest(first) != release.Digest(second) {
		t.Error("the digests differ")
	}
}

func TestUnpackingMendsAFolder(t *testing.T) {
	archive, err := release.Pack(folder(t))
	testenv.Must(t, err)
	dir := filepath.Join(t.TempDir(), "new")
	for range 2 {
		testenv.Must(t, release.Unpack(archive, dir, 1<<10))
		testenv.WantText(t, string(testenv.ReadFile(t, filepath.Join(dir, "policies/a.rego"))), "content of policies/a.rego")
		testenv.WriteFile(t, filepath.Join(dir, "policies/a.rego"), "damaged")
	}
}

func TestOnlyFilesOfTheFolderArePacked(t *testing.T) {
	dir, _ := folder(t)
	_, outside := folder(t)
	link := filepath.Join(dir, "link.rego")
	testenv.Must(t, os.Symlink(outside[1], link))
	for _, file := range []string{outside[1], link, filepath.Join(dir, "missing"), filepath.Join(dir, "policies")} {
		_, err := release.Pack(dir, []string{file})
		testenv.WantError(t, err, "must be a file inside")
	}
	_, err := release.Pack(t.TempDir(), nil)
	testenv.WantError(t, err, release.ConfigFile)
}

type file struct {
	tar.Header
	content string
}

func plain(name, content string) file {
	return file{tar.Header{Name: name, Size: int64(len(content))}, content}
}

func archiveOf(t *testing.T, files ...file) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for _, f := range files {
		testenv.Must(t, w.WriteHeader(&f.Header))
		_, err := w.Write([]byte(f.content))
		testenv.Must(t, err)
	}
	testenv.Must(t, w.Close())
	testenv.Must(t, zipped.Close())
	return archive.Bytes()
}

func TestBadArchivesAreRefused(t *testing.T) {
	manifest, half := plain(".manifest", `{"metadata":{"registrar_release":1}}`), strings.Repeat("x", 600)
	whole, parent := archiveOf(t, manifest, plain("a", half)), t.TempDir()
	for name, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"no gzip":        {[]byte("<html>Not found</html>"), "not a release"},
		"no files":       {archiveOf(t), "not a release"},
		"no manifest":    {archiveOf(t, plain("a.rego", "")), "not a release"},
		"another bundle": {archiveOf(t, plain(".manifest", `{"revision":"1"}`)), "not a release"},
		"a later format": {archiveOf(t, plain(".manifest", `{"metadata":{"registrar_release":2}}`)), "has the format 2"},
		"cut off":        {whole[:len(whole)/2], "unexpected EOF"},
		"a path upward":  {archiveOf(t, manifest, plain("../outside", "")), "no plain file inside"},
		"a full path":    {archiveOf(t, manifest, plain(filepath.Join(parent, "outside"), "")), "no plain file inside"},
		"a link":         {archiveOf(t, manifest, file{Header: tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: ".."}}), "no plain file inside"},
		"too large":      {archiveOf(t, manifest, plain("a", half), plain("b", half)), "over the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.WantError(t, release.Unpack(c.archive, filepath.Join(parent, name), 1<<10), c.want)
		})
	}
	if _, err := os.Stat(filepath.Join(parent, "outside")); err == nil {
		t.Error("a file was written outside")
	}
}
