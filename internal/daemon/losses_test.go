package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestALossMustHold(t *testing.T) {
	const gone, loaded = -1, -2
	type look struct {
		ms, size int64
		inDoubt  bool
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
		l := losses{}
		for _, at := range looks {
			files := map[string]fileState{}
			if at.size != gone {
				files["p/f"] = fileState{size: at.size}
			}
			if at.size == loaded {
				l.accept()
			} else {
				l.note(survey{"p": {files: files}}, time.UnixMilli(at.ms))
			}
			if l.inDoubt() != at.inDoubt {
				t.Errorf("%s: at %d ms the doubt is not %t", name, at.ms, at.inDoubt)
			}
		}
	}
}

func TestAReadingNoticesAChangeThatWasUndone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.hcl")
	testenv.WriteFile(t, path, "whole")
	w := newFileWatcher(path)
	reading, _ := w.begin(true)
	if !reading.end() {
		t.Fatal("nothing has changed")
	}
	testenv.Eventually(t, "the clock of the file system has moved", func() bool {
		testenv.Must(t, os.WriteFile(path, []byte("whole"), 0o600))
		return !reading.end()
	})

	testenv.WriteFile(t, path, "half")
	if _, settled := w.begin(false); settled {
		t.Error("a file that has just been cut has settled")
	}
	if _, settled := w.begin(true); !settled || w.losses.inDoubt() {
		t.Error("a signal waits")
	}
	testenv.WriteFile(t, path, "cut")
	w.begin(true)
	testenv.WriteFile(t, path, "half")
	if w.begin(false); !w.losses.inDoubt() {
		t.Error("a signal whose load has not succeeded has lowered the size to go by")
	}
}

func TestHalfOfAFileIsShorterInAnyEncoding(t *testing.T) {
	for _, lines := range []int{10, maxHashedBytes} {
		path := filepath.Join(t.TempDir(), "data.yaml")
		w := newFileWatcher(path)
		isInDoubt := func(content string) bool {
			testenv.WriteFile(t, path, content)
			w.look()
			w.look()
			return w.losses.inDoubt()
		}
		inUTF16 := func(lines int) string { return "\xff\xfe" + strings.Repeat("a\x00\r\x00\n\x00", lines) }
		whole := strings.Repeat("a\n", lines)
		if isInDoubt(whole) || !isInDoubt(inUTF16(lines/2)) || isInDoubt(inUTF16(lines)) || isInDoubt(whole) {
			t.Errorf("%d lines are not measured as text", lines)
		}
	}
}
