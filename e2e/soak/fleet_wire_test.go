//go:build linux

package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/fleet/release"
)

const (
	unsignedTag   = "unsigned"
	registerRoute = "/v1/agent/service/register"
)

// intercept puts a node's calls through its wire's fault, and judges each write that goes on.
func (f *fleet) intercept(n *node, w http.ResponseWriter, r *http.Request, agent http.Handler) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	isWrite := r.Method == http.MethodPut && !bytes.Contains(body, []byte(`"Verb":"get-tree"`))
	forward := func(w http.ResponseWriter) {
		r.Body = io.NopCloser(bytes.NewReader(body))
		if !isWrite {
			agent.ServeHTTP(w, r)
			return
		}
		answer := f.deliver(n, r, body, agent)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}
	var fault wireFault
	f.locked(func() { fault = n.wire })
	switch unheard := httptest.NewRecorder(); {
	case fault == delays:
		time.Sleep(rand.N(callTimeout * 3 / 2))
		// Nothing can fence a write to an agent, so only the others arrive after their sender has given up.
		if r.Context().Err() == nil || !strings.HasPrefix(r.URL.Path, "/v1/agent/") {
			forward(w)
		}
	case fault == resets && rand.N(3) > 0:
		if rand.N(2) == 0 && isWrite {
			forward(unheard)
		}
		panic(http.ErrAbortHandler)
	case fault == halfApplies && isWrite:
		forward(unheard)
		http.Error(w, "applied all the same", http.StatusInternalServerError)
	case fault == killInFlight && isWrite:
		if rand.N(2) == 0 {
			forward(unheard)
		}
		f.kill(n)
	default:
		forward(w)
	}
}

// deliver makes a write, even if its sender stops waiting.
func (f *fleet) deliver(n *node, r *http.Request, body []byte, agent http.Handler) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	send := func() (hasLanded bool) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*callTimeout)
		defer cancel()
		agent.ServeHTTP(answer, r.Clone(ctx))
		return answer.Code == http.StatusOK
	}
	route := r.URL.Path
	isUpkeep := strings.Contains(route, "/check/pass/") || strings.Contains(route, "/session/renew/") || bytes.Contains(body, []byte(`"ID":"registrar:`))
	f.locked(func() {
		n.sessions[r.URL.Query().Get("acquire")] = true
		if !isUpkeep {
			f.counts.writes++
		}
	})
	switch {
	case route == registerRoute:
		var sent api.AgentServiceRegistration
		_ = json.Unmarshal(body, &sent) // then it has no tag
		f.judgeRegistration(r.Context(), n, sent, send)
	case route == "/v1/catalog/register":
		var written struct{ Service api.AgentService }
		_ = json.Unmarshal(body, &written) // likewise
		s := written.Service
		f.judgeRegistration(r.Context(), n, api.AgentServiceRegistration{ID: s.ID, Name: s.Service, Port: s.Port, Tags: s.Tags, Meta: s.Meta}, send)
	case route == "/v1/txn" && strings.HasPrefix(n.name, "writer"):
		f.judgeTransaction(n, body, send)
	case route == "/v1/txn":
		if send() {
			f.noteGraces(body)
		}
	case strings.HasSuffix(route, "/deregister/lasting"):
		f.violate(noneRemoved, "%s: %s", n.name, route)
	default:
		send()
	}
	if !isUpkeep {
		f.note("write: %s %s %.500s: %d", n.name, route, bytes.TrimSpace(body), answer.Code)
	}
	return answer
}

func (f *fleet) judgeRegistration(sender context.Context, m *node, sent api.AgentServiceRegistration, send func() bool) {
	isSigned := slices.ContainsFunc(sent.Tags, func(tag string) bool { return strings.HasPrefix(tag, "release-") })
	if sent.Name == "registrar" {
		isSigned = sent.Meta["release"] != release.Digest(f.unsigned)
	}
	if !isSigned {
		f.violate(onlySigned, "%s has sent %+v", m.name, sent)
	}
	f.judgeNewcomer(m, sent)
	stop := context.AfterFunc(sender, func() { f.locked(func() { f.late[sent.Port] = true }) })
	// A holder that returns within its grace needs no server. Until KV knows that it is back, the grace runs on.
	f.locked(func() {
		if f.inGrace[sent.Port] {
			f.unprotected[sent.Port] = true
		}
	})
	wasExcused := f.isExcused(sent.Port)
	hasLanded := send()
	if !stop() {
		f.locked(func() { f.late[sent.Port] = true })
	}
	if !hasLanded || sent.Port == 0 {
		return
	}
	f.locked(func() { f.counts.registrations++ })
	registered, _ := f.registered() // an agent that is away shows no rival
	for _, rival := range registered {
		if rival.Port != sent.Port || rival.Service == sent.Name {
			continue
		}
		// If it is still there, it was there when the rival was read.
		again, _ := f.registered()
		if still := again[sent.ID]; still == nil || still.Meta["version"] != sent.Meta["version"] {
			return
		} else if wasExcused || f.isExcused(sent.Port) {
			f.locked(func() { f.counts.excused++ })
			return
		}
		f.violate(oneHolder, "%s on %s took the port %d as %s, which %s has as %s", sent.ID, m.name, sent.Port, sent.Name, rival.ID, rival.Service)
	}
}

// isExcused reports whether a port is unprotected, or may have been taken by a registration whose sender had gone on.
func (f *fleet) isExcused(port int) (isExcused bool) {
	f.locked(func() { isExcused = f.late[port] || f.unprotected[port] })
	return isExcused
}

// judgeTransaction reads the lock first. A writer that lacks it then cannot regain the term in which it sent this.
func (f *fleet) judgeTransaction(w *node, body []byte, send func() bool) {
	var operations []struct {
		KV      *struct{}
		Service *struct {
			Verb    string
			Service struct{ ID string }
		}
	}
	_ = json.Unmarshal(body, &operations) // Consul refuses it then
	changesCatalog := false
	for _, o := range operations {
		changesCatalog = changesCatalog || o.KV == nil
		if o.Service != nil && strings.HasPrefix(o.Service.Verb, "delete") && o.Service.Service.ID == lastingExternal {
			f.violate(noneRemoved, "%s has sent %s", w.name, body)
		}
	}
	var deposes, leads bool
	if f.locked(func() { deposes, f.deposes = f.deposes, false }); deposes {
		f.endSession(w, writersLock)
	}
	holder, err := f.holder(w, writersLock)
	f.locked(func() { leads = holder != "" && w.sessions[holder] })
	if hasLanded := send(); err != nil || leads || !changesCatalog {
		return
	} else if hasLanded {
		f.violate(fenced, "%s had lost the lock before %.300s", w.name, body)
	}
	f.locked(func() { f.counts.deposed++ })
}
