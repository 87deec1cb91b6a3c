package docker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// fakeEngine speaks one version of the API, holds the bridged container, and sends no events.
type fakeEngine struct {
	*httptest.Server

	mu      sync.Mutex
	version string
	gone    bool
	// failing is the end of the paths that get a 500, and dropping of those that get no answer.
	failing, dropping string
	snapshots         []model.Snapshot
}

func newFakeEngine(t *testing.T) *fakeEngine {
	for _, name := range []string{"DOCKER_HOST", "DOCKER_API_VERSION", "DOCKER_CERT_PATH"} {
		t.Setenv(name, "")
	}
	e := &fakeEngine{version: "1.41"}
	e.Server = httptest.NewUnstartedServer(e)
	t.Cleanup(e.Close)
	return e
}

func (e *fakeEngine) locked(work func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	work()
}

func (e *fakeEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	version, gone, failing, dropping := e.version, e.gone, e.failing, e.dropping
	e.mu.Unlock()
	w.Header().Set("Api-Version", version)
	switch path, supported := strings.CutPrefix(r.URL.Path, "/v"+version); {
	case path == "/_ping":
	case !supported:
		http.Error(w, "this client version is not supported", http.StatusBadRequest)
	case failing != "" && strings.HasSuffix(path, failing):
		http.Error(w, "broken", http.StatusInternalServerError)
	case dropping != "" && strings.HasSuffix(path, dropping):
		panic(http.ErrAbortHandler)
	case path == "/events":
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	case path == "/containers/json" && gone:
		_, _ = fmt.Fprint(w, `[]`)
	case path == "/containers/json":
		_, _ = fmt.Fprint(w, `[{"Id": "c0"}]`)
	case gone:
		http.NotFound(w, r)
	case path == "/containers/c0/json":
		_, _ = fmt.Fprint(w, bridged)
	case path == "/containers/c0/exec":
		_, _ = fmt.Fprint(w, `{"Id": "e0"}`)
	case path == "/exec/e0/start":
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusSwitchingProtocols)
		if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
			_ = conn.Close()
		}
	case path == "/exec/e0/json":
		_, _ = fmt.Fprint(w, `{"ExitCode": 1}`)
	}
}

// follow is run, and waits for the container.
func (e *fakeEngine) follow(t *testing.T, opts Options, resync time.Duration) *Source {
	s := e.run(t, opts, resync)
	e.await(t, "the container is declared", declares)
	return s
}

// run runs a source on the engine until the test ends.
func (e *fakeEngine) run(t *testing.T, opts Options, resync time.Duration) *Source {
	opts.Host, opts.Advertise = "tcp://"+e.Listener.Addr().String(), "192.0.2.1"
	s, err := New(opts, resync)
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		_ = s.Run(ctx, func(snapshot model.Snapshot) { e.locked(func() { e.snapshots = append(e.snapshots, snapshot) }) })
	})
	t.Cleanup(func() { cancel(); wg.Wait() })
	return s
}

func declares(s model.Snapshot) bool  { return !s.Partial && len(s.Entries) == 1 }
func withdraws(s model.Snapshot) bool { return !s.Partial && len(s.Entries) == 0 }

// await takes snapshots up to the wanted one. None before it may withdraw the container.
func (e *fakeEngine) await(t *testing.T, what string, wanted func(model.Snapshot) bool) {
	t.Helper()
	testenv.Eventually(t, what, func() (found bool) {
		e.locked(func() {
			for ; len(e.snapshots) > 0 && !found; e.snapshots = e.snapshots[1:] {
				if found = wanted(e.snapshots[0]); !found && withdraws(e.snapshots[0]) {
					t.Errorf("the container was withdrawn before %s", what)
				}
			}
		})
		return found
	})
}

func TestAListingMakesUpForAMissedEvent(t *testing.T) {
	e := newFakeEngine(t)
	e.Start()
	e.follow(t, Options{}, 10*time.Millisecond)
	e.locked(func() { e.gone = true })
	e.await(t, "the container is withdrawn", withdraws)
}

func TestAFailedCallWithdrawsNothing(t *testing.T) {
	for _, path := range []string{"/containers/json", "/c0/json"} {
		e := newFakeEngine(t)
		e.Start()
		e.follow(t, Options{}, 10*time.Millisecond)
		e.locked(func() { e.failing = path })
		e.await(t, "the failure is reported", func(s model.Snapshot) bool { return len(s.Problems) > 0 && !withdraws(s) })
		e.locked(func() { e.failing = "" })
		e.await(t, "all is well", func(s model.Snapshot) bool { return declares(s) && len(s.Problems) == 0 })
	}
}

func TestAClosedStreamIsFollowedAgain(t *testing.T) {
	for name, version := range map[string]string{"the same engine": "1.41", "an upgraded one that refuses the old API": "1.44"} {
		t.Run(name, func(t *testing.T) {
			e := newFakeEngine(t)
			e.Start()
			e.follow(t, Options{}, time.Hour)
			e.locked(func() { e.version = version })
			e.CloseClientConnections()
			e.await(t, "the loss is reported", func(s model.Snapshot) bool { return s.Partial })
			e.await(t, "it has listed again", declares)
		})
	}
}

func TestMutualTLS(t *testing.T) {
	e, files, authority := newFakeEngine(t), testenv.NewCertificates(t), x509.NewCertPool()
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	testenv.Must(t, err)
	authority.AppendCertsFromPEM(testenv.ReadFile(t, files.CA))
	e.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: authority, ClientAuth: tls.RequireAndVerifyClientCert}
	e.StartTLS()
	s := e.follow(t, Options{CAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}, time.Hour)
	if _, status, err := (running{source: s, id: "c0"}).Exec(t.Context(), []string{"check"}); status != 1 || err != nil {
		t.Errorf("a command gave %d, %v", status, err)
	}

	stranger, err := New(Options{Host: s.opts.Host, CAFile: testenv.NewCertificates(t).CA, CertFile: files.Cert, KeyFile: files.Key}, time.Hour)
	testenv.Must(t, err)
	testenv.WantError(t, stranger.follow(t.Context(), nil), "unknown authority")
}

func TestLosingTheEngineDuringACommandIsNoResult(t *testing.T) {
	e := newFakeEngine(t)
	e.Start()
	container := running{source: e.follow(t, Options{}, time.Hour), id: "c0"}
	for _, path := range []string{"/c0/exec", "/e0/start", "/e0/json"} {
		e.locked(func() { e.dropping = path })
		if _, _, err := container.Exec(t.Context(), []string{"check"}); !errors.Is(err, model.ErrUnavailable) {
			t.Errorf("at %s: %v", path, err)
		}
	}
	e.locked(func() { e.dropping, e.gone = "", true })
	if _, _, err := container.Exec(t.Context(), []string{"check"}); err == nil || errors.Is(err, model.ErrUnavailable) {
		t.Errorf("for a container that is gone: %v", err)
	}
}

func TestHungCommandsAreForgottenWithTheirContainer(t *testing.T) {
	e := newFakeEngine(t)
	e.Start()
	s := e.follow(t, Options{}, 10*time.Millisecond)
	key := execKey{container: "c0", command: "hang"}
	s.execs.Store(key, "e0")
	e.locked(func() { e.gone = true })
	e.await(t, "the container is withdrawn", withdraws)
	if _, ok := s.execs.Load(key); ok {
		t.Error("the command is still remembered")
	}
}
