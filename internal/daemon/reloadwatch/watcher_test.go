package reloadwatch

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAFileMustStayShortOrGone(t *testing.T) {
	const loaded = -2
	type look struct {
		ms, size  int64
		isWaiting bool
	}
	for name, looks := range map[string][]look{
		"growth":            {{0, 10, false}, {1, 11, false}},
		"shorter":           {{0, 10, false}, {100, 5, true}, {2099, 5, true}, {2100, 5, false}, {2101, 5, false}},
		"gone":              {{0, 0, false}, {100, gone, true}, {2100, gone, false}, {2101, loaded, false}, {2102, 0, false}},
		"after a failure":   {{0, 10, false}, {100, 0, true}, {2100, 0, false}, {3000, 5, true}, {4200, 10, false}},
		"after a success":   {{0, 10, false}, {100, 2, true}, {2100, 2, false}, {2101, loaded, false}, {3000, 5, false}},
		"cut during a load": {{0, 10, false}, {100, 2, true}, {101, loaded, true}, {200, 5, true}},
		"restored":          {{0, 10, false}, {100, 0, true}, {1900, 10, false}, {2000, 0, true}, {3999, 0, true}},
		"slowly rewritten":  {{0, 10, false}, {100, gone, true}, {1900, 0, true}, {3000, 5, true}, {4999, 5, true}, {5000, 5, false}},
	} {
		l := sizes{}
		for _, at := range looks {
			files := map[string]fileState{}
			if at.size != gone {
				files["p/f"] = fileState{size: at.size}
			}
			if at.size == loaded {
				l.accept()
			} else {
				l.update(snapshot{"p": {files: files}}, time.UnixMilli(at.ms))
			}
			if l.isWaiting() != at.isWaiting {
				t.Errorf("%s: at %d ms isWaiting is not %t", name, at.ms, at.isWaiting)
			}
		}
	}
}

func TestALoadNoticesAChangeThatWasUndone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.hcl")
	testenv.WriteFile(t, path, "whole")
	w := New(path)
	load, _ := w.Begin(true)
	if !load.End() {
		t.Fatal("nothing has changed")
	}
	testenv.Eventually(t, "the clock of the file system has moved", func() bool {
		testenv.Must(t, os.WriteFile(path, []byte("whole"), 0o600))
		return !load.End()
	})

	testenv.WriteFile(t, path, "half")
	if _, settled := w.Begin(false); settled {
		t.Error("a file that has just been cut has settled")
	}
	if _, settled := w.Begin(true); !settled || w.sizes.isWaiting() {
		t.Error("a signal waits")
	}
	testenv.WriteFile(t, path, "cut")
	w.Begin(true)
	testenv.WriteFile(t, path, "half")
	if w.Begin(false); !w.sizes.isWaiting() {
		t.Error("a signal whose load has not succeeded has lowered the size to go by")
	}
}

// watching returns a watcher that has loaded a folder of policies.
func watching(folder string) *Watcher {
	var c config.Config
	c.Hooks.PolicyPaths = []string{folder}
	w := New("")
	load, _ := w.Begin(true)
	load.Include(c)
	load.End()
	load.Accept()
	return w
}

func TestWhichChangesNeedALoad(t *testing.T) {
	for _, tc := range []struct {
		file, content string
		needsLoad     bool
	}{
		{"a.rego", "old", false},
		{"a.rego", "new", true},
		{"org/data.YAML", "new", true},
		{"large.json", string(make([]byte, maxHashedBytes+1)), true},
		{"notes.txt", "new", false},
		{".git/a.rego", "new", false},
		{"#a.rego", "new", false},
	} {
		dir := t.TempDir()
		testenv.WriteFile(t, filepath.Join(dir, "a.rego"), "old")
		w := watching(dir)
		testenv.WriteFile(t, filepath.Join(dir, tc.file), tc.content)
		w.Begin(false)
		if w.NeedsLoad() != tc.needsLoad {
			t.Errorf("after a write to %s, NeedsLoad is not %t", tc.file, tc.needsLoad)
		}
	}
}

func TestAChangeIsReportedOnceItHasSettled(t *testing.T) {
	dir := t.TempDir()
	w := watching(dir)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { w.Run(ctx, time.Second) })

	testenv.WriteFile(t, filepath.Join(dir, "a.rego"), "new")
	testenv.Eventually(t, "the change is reported", func() bool { return len(w.Changed()) > 0 })
	load, settled := w.Begin(false)
	if !settled || !w.NeedsLoad() {
		t.Error("the change was reported before it could be loaded")
	}
	unchanged := load.End()
	if !unchanged || w.NeedsLoad() {
		t.Error("the change still waits after its load")
	}
}
