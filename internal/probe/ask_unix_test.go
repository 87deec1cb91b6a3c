//go:build unix

package probe

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func flood(w io.Writer) {
	for err := error(nil); err == nil; {
		_, err = w.Write(make([]byte, 1<<16))
	}
}

func TestWhatHooksGetOfAnAnswer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/json":
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = fmt.Fprintf(w, `{"lsn": 9007199254740993, "by": %q}`, r.Header.Get("X-Key"))
		case "/redirect":
			w.Header().Set("Location", "/json")
			w.WriteHeader(http.StatusFound)
		case "/endless":
			flood(w)
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			flood(gzip.NewWriter(w))
		case "/hang":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case "/garbage":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "SECRET\r\n\r\n")
			_ = conn.Close()
		}
	}))
	defer server.Close()
	get := func(path string) model.Probe {
		return model.Probe{HTTP: server.URL + path + "?SECRET", Header: map[string][]string{"x-key": {"k"}}, Timeout: time.Minute}
	}
	shell := func(script string) model.Probe {
		return model.Probe{Command: []string{"sh", "-c", script}, Timeout: time.Minute}
	}
	briefly := func(p model.Probe) model.Probe { p.Timeout = 50 * time.Millisecond; return p }
	t.Setenv("CONSUL_HTTP_TOKEN", "SECRET")
	const tooLong, tooLate = "the answer is longer than 64 KiB", "no answer within 50ms"

	for _, c := range []struct {
		probe model.Probe
		want  model.ProbeResult
	}{
		{get("/json"), model.ProbeResult{Code: 503, Output: `{"lsn": 9007199254740993, "by": "k"}`, JSON: []byte(`{"by":"k","lsn":9007199254740993}`)}},
		{get("/redirect"), model.ProbeResult{Code: 302}},
		{get("/endless"), model.ProbeResult{Error: tooLong}},
		{get("/gzip"), model.ProbeResult{Error: tooLong}},
		{briefly(get("/hang")), model.ProbeResult{Error: tooLate}},
		{get("/garbage"), model.ProbeResult{Error: "the answer is not HTTP"}},
		{shell(`echo warning >&2; echo "slave$CONSUL_HTTP_TOKEN"; exit 3`), model.ProbeResult{Code: 3, Output: "slave\n"}},
		{shell(`printf '%5000s' 7`), model.ProbeResult{Output: strings.Repeat(" ", 4096), JSON: []byte("7")}},
		{shell(`printf 1e999`), model.ProbeResult{Output: "1e999"}},
		{shell(`printf 'a\377b'`), model.ProbeResult{Output: "ab"}},
		{shell("yes"), model.ProbeResult{Error: tooLong}},
		{briefly(shell("sleep 600")), model.ProbeResult{Error: tooLate}},
		{shell("kill $$"), model.ProbeResult{Error: "the command was ended by a signal"}},
		{model.Probe{Refusal: "no"}, model.ProbeResult{Error: "no"}},
	} {
		c.want.Target = c.probe.Target()
		if got := (Prober{}).Ask(t.Context(), c.probe); !(model.ProbeResults{"": got}).Equal(model.ProbeResults{"": c.want}) {
			t.Errorf("%s%q gives %+v, want %+v", c.probe.HTTP, c.probe.Command, got, c.want)
		}
	}
	missing := Prober{}.Ask(t.Context(), model.Probe{Command: []string{"no-such-program", "SECRET"}, Timeout: time.Minute})
	if testenv.WantText(t, missing.Error, "cannot run no-such-program"); strings.Contains(missing.Error, "SECRET") {
		t.Error(missing.Error)
	}
}

// A service manager signals registrar and its children together.
func TestACommandThatIsSignalledOnceIsRunAgain(t *testing.T) {
	probe := model.Probe{Command: []string{"sh", "-c", "printf a; test -e ran || { touch ran; kill $$; }"}, Dir: t.TempDir(), Timeout: time.Minute}
	if got := (Prober{}).Ask(t.Context(), probe); got.Error != "" || got.Output != "a" {
		t.Errorf("it gives %+v", got)
	}
}

func TestACommandLeavesNoProcess(t *testing.T) {
	for _, ending := range []string{"true", "wait", "yes"} {
		dir := t.TempDir()
		testenv.Must(t, syscall.Mkfifo(filepath.Join(dir, "held"), 0o600))
		ctx, cancel := context.WithCancel(t.Context())
		asked := make(chan model.ProbeResult, 1)
		script := "exec 3>held; sleep 60 >/dev/null & echo >&3; " + ending
		go func() {
			asked <- Prober{}.Ask(ctx, model.Probe{Command: []string{"sh", "-c", script}, Dir: dir, Timeout: time.Minute})
		}()
		held, err := os.Open(filepath.Join(dir, "held"))
		testenv.Must(t, err)
		_, err = held.Read(make([]byte, 1))
		testenv.Must(t, err)
		if ending == "wait" {
			cancel()
		}
		<-asked
		ended := make(chan struct{})
		go func() { _, _ = io.Copy(io.Discard, held); close(ended) }()
		select {
		case <-ended:
		case <-time.After(20 * time.Second):
			t.Errorf("after %s, a child still runs", ending)
		}
		cancel()
		testenv.Must(t, held.Close())
	}
}

func TestHundredsOfCommandsThatHangHoldUpNoOther(t *testing.T) {
	const sound = -1
	f := &Follower[int]{Changed: func(int) {}}
	defer f.Close()
	running := func(command ...string) *model.Probing {
		return &model.Probing{Probes: []model.Probe{{Name: "p", Command: command, Interval: time.Second, Timeout: time.Hour}}}
	}
	dir := t.TempDir()
	for i := range commandsAtOnce + 10 {
		f.Follow(i, running("sh", "-c", `: >"$0"; exec sleep 600`, filepath.Join(dir, fmt.Sprint(i))))
	}
	testenv.Eventually(t, "all of them hang", func() bool { started, _ := os.ReadDir(dir); return len(started) == commandsAtOnce+10 })
	f.Follow(sound, running("echo", "primary"))
	testenv.Eventually(t, "the other has answered", func() bool { return f.Results(sound)["p"].Output == "primary\n" })
}
