package probe_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestNoHookIsAskedAboutAChangeThatNoneReads(t *testing.T) {
	var answers, lag, asked atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"lag": %d, "time": %d}`, lag.Load(), answers.Add(1))
	}))
	defer server.Close()
	p := model.Probe{Name: "role", HTTP: server.URL, Interval: time.Millisecond, Timeout: time.Minute}
	f := &probe.Follower[string]{
		Edits:   func(context.Context, string, model.ProbeResults) string { asked.Add(1); return "the same" },
		Changed: func(string) { t.Error("the edits are the same") },
	}
	defer f.Close()
	f.Follow("db", &model.Probing{
		Probes: []model.Probe{p}, Results: model.ProbeResults{"role": f.Prober.Ask(t.Context(), p)},
		Edits: "the same", Reads: []model.ProbePath{{Probe: "role", Keys: []string{"json", "lag"}}},
	})
	for want := range int64(2) {
		lag.Store(want)
		enough := answers.Load() + 5
		testenv.Eventually(t, "it has been probed again", func() bool { return answers.Load() > enough })
		if got := asked.Load(); got != want {
			t.Errorf("after %d changes of the lag, hooks have been asked %d times", want, got)
		}
	}
}
