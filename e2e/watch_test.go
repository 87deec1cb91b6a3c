package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestWatches(t *testing.T) {
	var mu sync.Mutex
	var events []string
	tries := 0
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var e struct{ Event, ID, Health string }
		_ = json.NewDecoder(r.Body).Decode(&e)
		if r.URL.Path == "/hangs-secret" {
			<-r.Context().Done()
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if tries++; tries == 1 || r.Header.Get("Authorization") != "Bearer sesame" {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			events = append(events, strings.TrimSpace(e.Event+" "+e.ID+" "+e.Health))
		}
	}))
	t.Cleanup(receiver.Close)
	await := func(want ...string) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprint("the events are ", want), func() bool {
			mu.Lock()
			defer mu.Unlock()
			return slices.Equal(slices.Sorted(slices.Values(events)), want)
		})
		mu.Lock()
		defer mu.Unlock()
		events = nil
	}

	r, agent := everyState(t, map[string]string{"token": "sesame", "registrar.hcl": fmt.Sprintf(`
		watch "all" {
			url = "%[1]s"
			token_file = "token"
		}
		watch "slow" {
			url = "%[1]s/hangs-secret"
			timeout = "1h"
			queue = 1
		}
		watch "db" {
			events = ["denied", "health"]
			services = ["d*", "billing"]
			command = ["sh", "-c", "cat >>events"]
		}
	`, receiver.URL)})
	await("conflict cache", "denied _nomad-task-batch", "denied db", "held _nomad-task-batch", "retained billing")
	testenv.Must(t, agent.Agent().UpdateTTL("service:web", "", "warn"))
	await("health web warning")

	// A new engine finds the same troubles, which are no news.
	r.write("registrar.hcl", string(testenv.ReadFile(t, r.path("registrar.hcl")))+"\nadopt = false\nenable_script_checks = true")
	r.AwaitLog(t, "reloaded", 1)
	r.await(map[string]string{"db": "denied", "billing": "retained", "cache": "conflict"})
	r.write("services/last.hcl", `service { name = "last" }`)
	await("denied last")

	_, metrics := r.get("/metrics")
	testenv.WantText(t, metrics, `registrar_watch_events_total{result="failed",watch="all"} 0`)
	testenv.WantText(t, r.Stderr(), "queue is full")
	if r.Stop(t) != 0 || strings.Contains(r.Stderr(), "hangs-secret") {
		t.Error("stopping failed, or the log has a URL")
	}
	written, _ := os.ReadFile(r.path("events"))
	if testenv.WantText(t, string(written), `"watch":"db","event":"denied"`, `"origin":"services/db.hcl:1","reason":"shop: a team is required"}`); strings.Count(string(written), "\n") != 1 {
		t.Errorf("the command got:\n%s", written)
	}
}
