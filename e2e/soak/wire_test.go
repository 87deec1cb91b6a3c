//go:build linux

package soak

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"time"
)

// slack is how long after a service is wanted again its removal may still be on its way.
const slack = 10 * time.Second

// wireFault is what the proxy does to calls.
type wireFault int

const (
	faithful wireFault = iota
	delays
	resets
	halfApplies
	killInFlight
)

// intercept sees every call that the daemon makes, so no violation can pass between two looks.
func (s *soak) intercept(w http.ResponseWriter, r *http.Request, agent http.Handler) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	isWrite := r.Method == http.MethodPut
	if isWrite {
		s.inspect(r, body)
	}
	// What has left the daemon reaches the agent even if the daemon stops waiting.
	forward := func(w http.ResponseWriter, body []byte) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*callTimeout)
		defer cancel()
		out := r.Clone(ctx)
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		agent.ServeHTTP(w, out)
	}
	var fault wireFault
	s.locked(func() {
		if fault = s.wire; fault != faithful && isWrite {
			s.disturbed++
		}
	})
	switch unheard := httptest.NewRecorder(); {
	case fault == delays:
		time.Sleep(rand.N(callTimeout * 3 / 2))
		forward(w, body)
	case fault == resets && rand.N(3) > 0:
		if rand.N(2) == 0 {
			forward(unheard, body)
		}
		panic(http.ErrAbortHandler)
	case fault == halfApplies && isWrite:
		var service map[string]json.RawMessage
		if json.Unmarshal(body, &service) == nil && rand.N(2) == 0 {
			delete(service, "Checks")
			body, _ = json.Marshal(service)
		}
		forward(unheard, body)
		http.Error(w, "half applied", http.StatusInternalServerError)
	case fault == killInFlight && isWrite:
		s.kill()
		if rand.N(2) == 0 {
			forward(unheard, body)
		}
	default:
		forward(w, body)
	}
}

// write is what the soak reads of a call's body.
type write struct {
	ID, ServiceID, CheckID string
	Port                   int
	Tags                   []string
	Connect                struct{ SidecarService *write }
}

func (s *soak) inspect(r *http.Request, body []byte) {
	var sent write
	_ = json.Unmarshal(body, &sent) // a removal from the agent has no body
	route, id := strings.TrimPrefix(r.URL.Path, "/v1/"), sent.ID
	if strings.Contains(route, "/deregister/") {
		route, id = path.Dir(route), path.Base(route)
	} else if route == "catalog/deregister" {
		id = sent.ServiceID + sent.CheckID
	}
	s.locked(func() { s.writes++ })
	if r.URL.Query().Has("replace-existing-checks") {
		s.violate(foreignUntouched, "%s %s replaces existing checks", route, id)
	}
	s.judge(route, id, sent)
	if sidecar := sent.Connect.SidecarService; sidecar != nil {
		s.judge(route, cmp.Or(sidecar.ID, id+proxySuffix), *sidecar)
	}
}

// judge holds one service's or check's part in a write to the invariants.
func (s *soak) judge(route, id string, sent write) {
	s.note("write: %s %s %d %v", route, id, sent.Port, sent.Tags)
	var denied, wanted bool
	s.locked(func() {
		denied = s.world.refused[version{id, sent.Port}]
		for revision, name := range s.world.banned {
			denied = denied || name == id && slices.Contains(sent.Tags, fmt.Sprint("policy-", revision))
		}
		serviceID, isBeat := strings.CutSuffix(id, ":beat")
		w := s.world.services[serviceID]
		wanted = w != nil && !w.withdrawn && time.Since(w.lastUnwanted) > slack
		if wanted && isBeat {
			wanted = !w.defaultChecks && time.Since(w.lastWithoutBeat) > slack
		}
	})
	has := func(prefix string) bool {
		return slices.ContainsFunc(sent.Tags, func(tag string) bool { return strings.HasPrefix(tag, prefix) })
	}
	switch {
	case strings.HasPrefix(id, "foreign") || id == lookalike || id == "twin" || id == "thief" || strings.Contains(id+route, "maintenance"):
		s.violate(foreignUntouched, "%s %s", route, id)
	case route == "agent/service/register" && (denied || slices.ContainsFunc(badTags, has) || !has("plugged") || !has("policy-")):
		s.violate(noneDenied, "%s was registered with port %d and the tags %q", id, sent.Port, sent.Tags)
	case strings.HasSuffix(route, "deregister") && (wanted || id == containers[0]):
		s.violate(noneRemoved, "%s %s", route, id)
	}
}
