package filewatch

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// The file source's tests cover each kind of event.

func TestLoopPollsWithoutEvents(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reads := 0
	Loop(ctx, time.Millisecond, func(Touched) []string {
		if reads++; reads == 5 {
			cancel()
		}
		return nil
	})
	if reads < 5 {
		t.Errorf("%d reads", reads)
	}
}

func TestWalk(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	testenv.Must(t, err)
	testenv.WriteFile(t, dir+"/real/sub/file", "")
	testenv.Must(t, os.Symlink(dir+"/real/sub", dir+"/absolute"))
	testenv.Must(t, os.Symlink("absolute/../sub/", dir+"/relative"))
	for path, want := range map[string][]string{
		"/real/sub/file": {dir + "/real/sub/file"},
		"/real/gone/x":   {dir + "/real/gone"},
		"/relative/file": {dir + "/relative", dir + "/absolute", dir + "/real/sub/file"},
	} {
		links, end := walk(dir + path)
		if diff := cmp.Diff(want, append(links, end)); diff != "" {
			t.Errorf("%s: %s", path, diff)
		}
	}
}
