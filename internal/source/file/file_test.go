package file

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/support/filewatch"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// do takes steps in the working folder: "put PATH SERVICE" writes in place, "save
// PATH SERVICE" by renaming, "ln PATH TARGET" swaps a link; "mv", "rm", "mkdir" and "touch".
func do(t *testing.T, steps string) {
	t.Helper()
	for step := range strings.SplitSeq(steps, ";") {
		words := append(strings.Fields(step), "", "", "")
		path, argument := words[1], words[2]
		content := fmt.Sprintf("service { name = %q }", argument)
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch words[0] {
		case "put":
			testenv.Must(t, os.WriteFile(path, []byte(content), 0o644))
		case "save":
			testenv.WriteFile(t, path, content)
		case "touch":
			testenv.WriteFile(t, path, argument)
		case "ln":
			testenv.Must(t, os.Symlink(argument, path+"~"))
			testenv.Must(t, os.Rename(path+"~", path))
		case "mv":
			testenv.Must(t, os.Rename(path, argument))
		case "rm":
			testenv.Must(t, os.RemoveAll(path))
		case "mkdir":
			testenv.Must(t, os.MkdirAll(path, 0o755))
		}
	}
}

// outline gives the services, "!path" for each error and "?path" for each warning.
func outline(snapshot model.Snapshot) string {
	var parts []string
	for _, entry := range snapshot.Entries {
		parts = append(parts, entry.Service.ID)
	}
	for _, p := range snapshot.Problems {
		parts = append(parts, map[bool]string{false: "!", true: "?"}[p.Warning]+p.Origin)
	}
	if snapshot.Partial != strings.Contains(strings.Join(parts, ""), "!") {
		parts = append(parts, "wrongly partial or complete")
	}
	return strings.Join(parts, " ")
}

func TestRead(t *testing.T) {
	for _, tc := range []struct {
		name, steps, paths, stdin string
		opts                      Options
		want                      string
	}{
		{name: "extensions", steps: `put d/b.HCL b; touch d/a.Json {"Name":"a"}; put d/c.txt c`, paths: "d", want: "a b"},
		{name: "backups", steps: "put d/a.hcl a; put d/a.hcl~ x; put d/.a.hcl x; put d/#a.hcl# x; put d/~$a.hcl x; put d/a.hcl.bak x; ln d/.#a.hcl gone", paths: "d", want: "a"},
		{name: "a named file of any name", steps: "put d/.a.txt a", paths: "d/.a.txt", want: "a"},
		{name: "bad files among good", steps: "touch d/a.hcl {; put d/b.hcl b; ln d/c.hcl gone", paths: "d gone", want: "b !d/a.hcl !d/c.hcl !gone"},
		{name: "one file by several ways", steps: "put d/a.hcl a; ln d/b.hcl a.hcl; ln e d", paths: "d e ./d/a.hcl", want: "a"},
		{name: "inner folder", steps: "put d/a.hcl a; put d/e/b.hcl b; mkdir d/f", paths: "d", want: "a ?d/e"},
		{name: "inner folder named", steps: "put d/a.hcl a; put d/e/b.hcl b", paths: "d d/e/", want: "a b"},
		{name: "empty folder", steps: "mkdir d", paths: "d", want: "!d"},
		{name: "empty folder allowed", steps: "mkdir d", paths: "d gone", opts: Options{AllowEmpty: true}, want: "!gone"},
		{name: "empty file", steps: "touch d/a.hcl", paths: "d", want: "!d/a.hcl"},
		{name: "the configuration alone", steps: `touch r.hcl owner="a"`, paths: "r.hcl", want: "!r.hcl"},
		{name: "the configuration's folder", steps: `touch d/r.hcl owner="a"; put d/e/a.hcl a`, paths: "d", want: "?d/e !d/r.hcl"},
		{name: "the configuration alone allowed", steps: `touch d/r.hcl owner="a"`, paths: "d", opts: Options{AllowEmpty: true}},
		{name: "the configuration beside definitions", steps: `touch d/r.hcl owner="a"; touch d/a.hcl services=[]`, paths: "d"},
		{name: "empty path", steps: "put a.hcl a", paths: "", want: "!"},
		{name: "stdin", paths: "- -", stdin: `{"Name": "a"}`, want: "a"},
		{name: "empty stdin", paths: "-", want: "!<stdin>"},
		{name: "empty stdin allowed", paths: "-", opts: Options{AllowEmpty: true}},
		{name: "size limit", steps: "put d/a.hcl a; put d/b.hcl bb", paths: "d", opts: Options{Limits: definition.Limits{Bytes: 22}}, want: "a !d/b.hcl"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			do(t, tc.steps)
			tc.opts.Paths, tc.opts.Stdin = strings.Split(tc.paths, " "), strings.NewReader(tc.stdin)
			if got := outline(New(tc.opts).read()); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestFollow(t *testing.T) {
	const kubernetes = "put d/..1/a.hcl a; ln d/..data ..1; ln d/a.hcl ..data/a.hcl"
	for _, tc := range []struct {
		name, path string
		// script alternates steps and the snapshot that must follow them.
		script []string
	}{
		{"folder", "d", []string{"put d/a.hcl a", "a", "put d/a.hcl b", "b", "save d/a.hcl c", "c", "save d/d.hcl d", "c d", "rm d/a.hcl", "d"}},
		{"file", "d/a.hcl", []string{"put d/a.hcl a", "a", "save d/a.hcl b", "b", "put d/a.hcl c", "c", "rm d/a.hcl", "!d/a.hcl", "put d/a.hcl d", "d"}},
		{"linked file", "d", []string{"put e/a a; ln d/a.hcl ../e/a", "a", "save e/a b", "b", "rm e/a", "!d/a.hcl", "put e/a c", "c"}},
		{"link swapped", "d", []string{"put 1/a.hcl a; put 2/a.hcl b; ln d 1", "a", "ln d 2", "b", "put 2/a.hcl c", "c"}},
		{"link above swapped", "now/d", []string{"put 1/d/a.hcl a; put 2/d/a.hcl b; ln now 1", "a", "ln now 2", "b", "put 2/d/a.hcl c", "c"}},
		{"second link swapped", "d", []string{"put 1/a.hcl a; put 2/a.hcl b; ln x/now ../1; ln d x/now", "a", "ln x/now ../2", "b"}},
		{"loop of links", "d", []string{"put 1/a.hcl a; ln d e; ln e d", "!d", "ln e 1", "a"}},
		{"Kubernetes folder", "d", []string{kubernetes, "a", "put d/..2/a.hcl b; ln d/..data ..2; rm d/..1", "b"}},
		{"Kubernetes file", "d/a.hcl", []string{kubernetes + "; put d/..2/a.hcl b", "a", "ln d/..data ..2", "b"}},
		{"folder replaced", "d", []string{"put d/a.hcl a; put e/a.hcl b", "a", "mv d old; mv e d", "b", "put d/a.hcl c", "c"}},
		{"parent replaced", "p/d", []string{"put p/d/a.hcl a; put q/d/a.hcl b", "a", "mv p old; mv q p", "b", "put p/d/a.hcl c", "c"}},
		{"folders lost", "p/q/d", []string{"put p/q/d/a.hcl a", "a", "rm p", "!p/q/d", "put p/q/d/a.hcl b", "b", "put p/q/d/a.hcl c", "c"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			do(t, tc.script[0])
			var latest atomic.Value
			ctx, cancel := context.WithCancel(t.Context())
			done := make(chan error)
			go func() {
				done <- New(Options{Paths: []string{tc.path}, Poll: time.Hour}).Run(ctx, func(s model.Snapshot) { latest.Store(outline(s)) })
			}()
			defer func() { cancel(); testenv.Must(t, <-done) }()
			for i := 0; i < len(tc.script); i += 2 {
				if i > 0 {
					do(t, tc.script[i])
				}
				testenv.Eventually(t, tc.script[i]+" is seen", func() bool { return latest.Load() == tc.script[i+1] })
			}
		})
	}
}

func TestOnlyChangesCount(t *testing.T) {
	t.Chdir(t.TempDir())
	s := New(Options{Paths: []string{"d"}})
	for _, tc := range []struct {
		steps   string
		changed bool
	}{
		{"put d/a.hcl a", true}, {"save d/a.hcl a; put d/.a.hcl.swp; put d/a.hcl~", false}, {"put d/a.hcl b", true}, {"mv d/a.hcl d/b.hcl", true},
		{"put d/notes.txt", true}, {"put d/notes.txt b", false}, // only its name is reported
	} {
		if do(t, tc.steps); s.scan(nil).changed != tc.changed {
			t.Errorf("after %q, changed is not %v", tc.steps, tc.changed)
		}
	}
}

// Folder e sends no events, as on a network file system.
func TestAMoveOutOfSightWithdrawsNothing(t *testing.T) {
	const check = `{"check":{"id":"c","name":"c","service_id":"a","ttl":"1m"}}`
	for _, tc := range []struct{ steps, event, want string }{
		{"mv d/b.hcl e/b.hcl", "d/b.hcl", "a b x"},
		{"put e/x.hcl b; put d/b.hcl new", "d/b.hcl", "a new b"},
		{"touch e/c.json " + check + "; touch d/c.json {}", "d/c.json", "a b x"},
	} {
		t.Run(tc.steps, func(t *testing.T) {
			t.Chdir(t.TempDir())
			do(t, "put d/a.hcl a; put d/b.hcl b; put e/x.hcl x; touch d/c.json "+check)
			s, event := New(Options{Paths: []string{"d", "e"}}), realPath(tc.event)
			s.read()
			do(t, tc.steps)
			sc := s.scan(filewatch.Touched{event: true})
			snapshot := sc.snapshot()
			snapshot.Problems = slices.DeleteFunc(snapshot.Problems, func(p model.Problem) bool { return p.Warning })
			if got := outline(snapshot); got != tc.want || len(snapshot.Entries[0].Service.Checks) != 1 || !sc.changed {
				t.Errorf("got %q, want %q; a has the checks %v; changed is %v", got, tc.want, snapshot.Entries[0].Service.Checks, sc.changed)
			}
		})
	}
}

func TestEditThatKeepsSizeAndTime(t *testing.T) {
	t.Chdir(t.TempDir())
	s := New(Options{Paths: []string{"a.hcl"}})
	for _, name := range []string{"a", "b"} {
		do(t, "put a.hcl "+name)
		testenv.Must(t, os.Chtimes("a.hcl", time.Unix(1, 0), time.Unix(1, 0)))
		if info, err := os.Stat("a.hcl"); err == nil && filewatch.ChangeTime(info).Equal(info.ModTime()) {
			t.Skip("only the modification time is known here")
		}
		if got := outline(s.read()); got != name {
			t.Errorf("got %q, want %q", got, name)
		}
	}
}

func TestOpenStdinDoesNotDelayTheEnd(t *testing.T) {
	stdin, writer := io.Pipe()
	defer func() { _ = writer.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.Must(t, New(Options{Paths: []string{Stdin}, Stdin: stdin}).Run(ctx, func(s model.Snapshot) { t.Errorf("published %v", s) }))
}
