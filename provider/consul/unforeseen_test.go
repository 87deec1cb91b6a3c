package consul_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// mangle makes the agent store something else than it is given, and counts the registrations that restart a TTL.
func (l *lab) mangle(from, to string) *atomic.Int32 {
	var restarts atomic.Int32
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte(`"TTL"`)) {
			restarts.Add(1)
		}
		body = bytes.ReplaceAll(body, []byte(from), []byte(to))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		agent.ServeHTTP(w, r)
	})
	return &restarts
}

func TestADifferenceThatNoRepairMendsIsNamedAndKeepsNoTTLAlive(t *testing.T) {
	for path, c := range map[string]struct {
		fields   string
		restarts int32
	}{
		"/meta/k": {`"meta":{"k":"as-sent"}`, 1},
		"/tags":   {`"tags":["as-sent"]`, 2}, // checks carry the tags, so the first repair sends them
		"/connect/sidecar_service/proxy/config/k": {
			`"port":1,"connect":{"sidecar_service":{"proxy":{"config":{"k":"as-sent"}},"checks":[{"ttl":"1h"},{"alias_service":"web"}]}}`, 1,
		},
	} {
		t.Run(strings.ReplaceAll(path, "/", " "), func(t *testing.T) {
			t.Parallel()
			l := newLab(t, testenv.AgentOptions{})
			restarts := l.mangle("as-sent", "as-stored")
			web := l.service(c.fields + `,"checks":[{"ttl":"1h"}]`)
			engine := l.runEvery(300*time.Millisecond, nil, web) // a repair is remembered for ten resyncs, which a slow call must not outlast
			awaitStates(t, engine, "web conflict")
			testenv.WantText(t, engine.Status("web")[0].Reason, "each repair leaves the same difference in "+path+", so")
			l.wantRest()
			if l.agent.Check(t, "service:web") == nil || restarts.Load() != c.restarts {
				t.Errorf("its check is gone, or was restarted %d times", restarts.Load())
			}
			if providertest.Apply(t, l.provider, core.Options{}, web); restarts.Load() != 2*c.restarts-1 {
				t.Errorf("after an apply, it has been restarted %d times", restarts.Load())
			}
		})
	}
}
