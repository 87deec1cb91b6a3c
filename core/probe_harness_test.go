package core_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// probed is a rig whose services answer probes, each at an address that is its name.
type probed struct {
	*rig
	mu      sync.Mutex
	answers map[string]answer
	asked   map[string]int
}

// answer returns a body, which takes a time to come.
type answer func() (body string, after time.Duration)

func says(body string) answer { return saysAfter(body, 0) }

func saysAfter(body string, d time.Duration) answer {
	return func() (string, time.Duration) { return body, d }
}

var roleProbe = model.Probe{Name: "role", Services: []string{"db*"}, HTTP: "http://{address}/role", Interval: time.Second}

func withProbes(t *testing.T, test func(p *probed)) {
	inVirtualTime(t, func(r *rig) {
		p := &probed{rig: r, answers: map[string]answer{}, asked: map[string]int{}}
		r.opts.DialProbesWith(p.dial)
		r.opts.Admitter = p.chain(roleProbe)
		r.restart()
		test(p)
	})
}

func (p *probed) chain(probes ...model.Probe) *hooks.Chain {
	chain, err := hooks.NewChain(hooks.Options{Probes: probes, Hooks: []hooks.Hook{{Name: "roles", Mutator: roles{}, Validator: roles{}}}})
	testenv.Must(p, err)
	return chain
}

// roles makes a tag of each result's first word, or "unknown" of an error. It denies the tag "deny".
type roles struct{}

func (roles) Mutate(_ context.Context, in *hooks.Input) (m hooks.Mutation, _ error) {
	for _, result := range in.Probes {
		switch word, _, _ := strings.Cut(result.Output, " "); {
		case result.Error != "":
			m.AddTags = append(m.AddTags, "unknown")
		case word == "move":
			m.Set = map[string]any{"port": 81}
		default:
			m.AddTags = append(m.AddTags, word)
		}
	}
	slices.Sort(m.AddTags)
	return m, nil
}

func (roles) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	if slices.Contains(in.Service.Tags, "deny") {
		v.Deny = []string{"no"}
	}
	return v, nil
}

func (p *probed) dial(_ context.Context, _, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked[host]++
	if p.answers[host] == nil {
		return nil, errors.New("connection refused")
	}
	body, after := p.answers[host]()
	client, server := net.Pipe()
	go func() {
		_, _ = http.ReadRequest(bufio.NewReader(server))
		reply := time.AfterFunc(after, func() { _, _ = fmt.Fprintf(server, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body) })
		defer reply.Stop()
		_, _ = io.Copy(io.Discard, server) // until the probe hangs up
	}()
	return client, nil
}

func (p *probed) set(host string, a answer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answers[host] = a
}

// timesAsked counts from the last call.
func (p *probed) timesAsked(host string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer delete(p.asked, host)
	return p.asked[host]
}

func (p *probed) wantTags(id string, want ...string) {
	p.Helper()
	if got := p.held(id).Tags; !slices.Equal(got, want) {
		p.Fatalf("%s has the tags %q, want %q", id, got, want)
	}
}

func database(name string, tags ...string) model.Service {
	s := withTags(service(name, name+"-alive"), tags...)
	s.Address = name
	return s
}

// givenPrimary has a service settle with the tag from its probe.
func (p *probed) givenPrimary(s model.Service) {
	p.set(s.Address, says("primary"))
	p.given(s)
	p.wantTags(s.ID, append(slices.Clone(s.Tags), "primary")...)
}
