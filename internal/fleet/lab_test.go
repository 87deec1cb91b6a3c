package fleet_test

import (
	"context"
	"crypto"
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// node is the name of every agent of testenv. Members on it differ by their owners.
const node = "lab"

const pointerKey = "published/pointer"

// TestMain runs more tests at once than there are cores, since they mostly wait.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the command line comes later
	m.Run()
}

// lab is one fleet on a Consul of its own.
type lab struct {
	fleet.Fleet
	t      testing.TB
	agent  *testenv.Agent
	signer crypto.Signer
}

func newLab(t *testing.T) *lab {
	t.Parallel()
	return labOn(t, testenv.Consul(t, testenv.AgentOptions{}))
}

func labOn(t testing.TB, agent *testenv.Agent) *lab {
	settings := fleet.Settings{Prefix: fleet.DefaultPrefix, Service: fleet.DefaultService, AllowUnsigned: true, ReleaseSize: fleet.DefaultReleaseSize, ReportSize: fleet.DefaultReportSize}
	return &lab{t: t, agent: agent, Fleet: fleet.Fleet{Settings: settings, KV: connect(t, agent.Address, testenv.RootToken)}}
}

func connect(t testing.TB, address, token string) consulapi.Client {
	provider, err := consul.New(consul.Options{Address: address, Token: model.Secret(token)})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	return consulapi.Client{Consul: provider}
}

// host is a process whose answers a test sets. By default each release loads, and changes nothing.
type host struct {
	mu sync.Mutex
	// preview and swap may be nil.
	preview, swap func(digest string) (fleet.Effects, error)
	problems      []string
	// swaps are the digests that it has put in force.
	swaps        []string
	isOverridden bool
}

func (h *host) locked(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (*host) Begin() {}

func (*host) Submissions() []model.Submission { return nil }

func (*host) Node(context.Context) (string, error) { return node, nil }

func (h *host) Preview(_ context.Context, r fleet.Unpacked, _ time.Duration) (fleet.Effects, error) {
	var preview func(string) (fleet.Effects, error)
	if h.locked(func() { preview = h.preview }); preview == nil {
		return fleet.Effects{Judged: 1}, nil
	}
	return preview(r.Digest)
}

func (h *host) Swap(_ context.Context, r fleet.Unpacked, _ time.Duration, overrideBrake bool) (_ fleet.Effects, err error) {
	effects := fleet.Effects{Judged: 1}
	var swap func(string) (fleet.Effects, error)
	if h.locked(func() { swap = h.swap }); swap != nil {
		effects, err = swap(r.Digest)
	}
	if err == nil {
		h.locked(func() { h.swaps, h.isOverridden = append(h.swaps, r.Digest), overrideBrake })
	}
	return effects, err
}

func (h *host) Summary() (_ fleet.Counts, problems []string) {
	h.locked(func() { problems = h.problems })
	return fleet.Counts{Services: 1}, problems
}

func (h *host) onPreview(f func(digest string) (fleet.Effects, error)) {
	h.locked(func() { h.preview = f })
}

func (h *host) onSwap(f func(digest string) (fleet.Effects, error)) { h.locked(func() { h.swap = f }) }

func (h *host) history() (swaps []string) {
	h.locked(func() { swaps = slices.Clone(h.swaps) })
	return swaps
}

type member struct {
	*fleet.Member
	*host
	stop func()
}

func (l *lab) options(owner string) fleet.MemberOptions {
	return fleet.MemberOptions{Fleet: l.Fleet, Host: &host{}, Owner: owner, Version: "1.0.0", Disk: fleet.DiskIn(l.t.TempDir(), 8<<20), Log: hclog.NewNullLogger()}
}

// start runs a member, also again with the options of one that has stopped.
func (l *lab) start(opts fleet.MemberOptions) *member {
	m, kept, err := fleet.NewMember(opts)
	m.Loaded(kept, err)
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	stop := func() { cancel(); running.Wait() }
	l.t.Cleanup(stop)
	return &member{m, opts.Host.(*host), stop}
}

// join starts a fleet's members, and waits until they are listed.
func (l *lab) join(n int) (members []*member) {
	for i := range n {
		members = append(members, l.start(l.options(fmt.Sprint("m", i))))
	}
	l.awaitMembers("all are listed", n, func(fleet.Listed) bool { return true })
	return members
}

func (l *lab) awaitMembers(what string, n int, holds func(fleet.Listed) bool) {
	l.t.Helper()
	testenv.Eventually(l.t, what, func() bool {
		listed, _ := l.Members(l.t.Context())
		return len(slices.DeleteFunc(listed, func(m fleet.Listed) bool { return !holds(m) })) == n
	})
}

// takeDown stops a member, and fails its check as the end of its TTL would.
func (l *lab) takeDown(m *member) {
	m.stop()
	testenv.Must(l.t, l.agent.Agent().FailTTL("registrar:"+m.Owner, ""))
	l.awaitMembers("it is down", 1, func(listed fleet.Listed) bool { return listed.Down && listed.Owner == m.Owner })
}

func (l *lab) awaitRelease(r packed, members ...*member) {
	l.t.Helper()
	for _, m := range members {
		testenv.Eventually(l.t, m.Owner+" runs "+fleet.Short(r.Digest), func() bool { return m.View().Release == r.Digest })
	}
}

func (l *lab) awaitProblem(m *member, part string) {
	l.t.Helper()
	if !testenv.Poll(func() bool { return strings.Contains(strings.Join(m.View().Problems, "\n"), part) }) {
		l.t.Fatalf("%q is not among the problems %q", part, m.View().Problems)
	}
}

func (l *lab) awaitNoProblem(m *member) {
	l.t.Helper()
	if !testenv.Poll(func() bool { return len(m.View().Problems) == 0 }) {
		l.t.Fatalf("problems are left: %q", m.View().Problems)
	}
}

type packed struct {
	fleet.Ref
	archive []byte
}

func (l *lab) pack(content string) packed {
	dir := l.t.TempDir()
	testenv.WriteFile(l.t, filepath.Join(dir, release.ConfigFile), content)
	archive, err := release.Pack(dir, nil)
	testenv.Must(l.t, err)
	return packed{fleet.Ref{Digest: release.Digest(archive), Size: len(archive)}, archive}
}

func (l *lab) publisher() *fleet.Publisher {
	trust, err := l.ReadTrust()
	testenv.Must(l.t, err)
	return &fleet.Publisher{Fleet: l.Fleet, Signer: l.signer, Trust: trust, Name: "ann", Timeout: 20 * time.Second, Progress: func(string, ...any) {}}
}

func (l *lab) stages(percents ...int) fleet.Rollout {
	return fleet.Rollout{Stages: percents, Catalog: l.KV.Consul.(*consul.Provider)}
}

// exclusively gives work the state of the fleet under the lock.
func exclusively(ctx context.Context, p *fleet.Publisher, work func(context.Context, fleet.Current) error) error {
	return p.Exclusively(ctx, func(ctx context.Context) error {
		c, err := p.Current(ctx, p.Trust)
		if err != nil {
			return err
		}
		return work(ctx, c)
	})
}

func (l *lab) plan(p *fleet.Publisher, r packed) (plan fleet.Plan, _ error) {
	err := exclusively(l.t.Context(), p, func(ctx context.Context, c fleet.Current) (err error) {
		plan, err = p.Plan(ctx, c, r.Ref, r.archive)
		return err
	})
	return plan, err
}

// apply plans and rolls out, or resumes. It goes on whatever the plan says.
func apply(ctx context.Context, p *fleet.Publisher, r packed, rollout fleet.Rollout) error {
	return exclusively(ctx, p, func(ctx context.Context, c fleet.Current) error {
		if c.Pointer.Stage != nil && c.Pointer.Release == r.Ref {
			return p.Resume(ctx, c, r.archive, rollout)
		}
		plan, err := p.Plan(ctx, c, r.Ref, r.archive)
		if err != nil {
			return err
		}
		return p.Begin(ctx, c, r.Ref, plan, rollout)
	})
}

// release puts new content in force in one stage.
func (l *lab) release(content string) packed {
	l.t.Helper()
	r := l.pack(content)
	testenv.Must(l.t, apply(l.t.Context(), l.publisher(), r, l.stages(100)))
	return r
}

// applyUntil ends a roll-out, as a signal would, once it has printed a line with a text.
func (l *lab) applyUntil(text string, r packed, percents ...int) {
	l.t.Helper()
	ctx, kill := context.WithCancel(l.t.Context())
	defer kill()
	p := l.publisher()
	on(p, text, kill)
	testenv.WantError(l.t, apply(ctx, p, r, l.stages(percents...)), "canceled")
}

// on has a publisher call a function whenever it prints a line with a text.
func on(p *fleet.Publisher, text string, do func()) {
	earlier := p.Progress
	p.Progress = func(format string, args ...any) {
		if earlier(format, args...); strings.Contains(fmt.Sprintf(format, args...), text) {
			do()
		}
	}
}

func (l *lab) current() fleet.Current {
	l.t.Helper()
	c, err := l.Current(l.t.Context(), l.publisher().Trust)
	testenv.Must(l.t, err)
	return c
}

func (l *lab) rollback() {
	l.t.Helper()
	c := l.current()
	testenv.Must(l.t, c.CanRollBack())
	testenv.Must(l.t, l.publisher().Rollback(l.t.Context(), c))
}

func (l *lab) get(name string) []byte {
	entry, err := l.KV.Get(l.t.Context(), l.Key(name))
	testenv.Must(l.t, err)
	return entry.Value
}

func (l *lab) put(name string, value []byte) {
	_, err := l.agent.KV().Put(&api.KVPair{Key: l.Key(name), Value: value}, nil)
	testenv.Must(l.t, err)
}

func (l *lab) deleteTree(name string) {
	_, err := l.agent.KV().DeleteTree(l.Key(name), nil)
	testenv.Must(l.t, err)
}

func running(r packed, members []*member) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.View().Release != r.Digest })
}

func noLeader(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	http.Error(w, "No cluster leader", http.StatusInternalServerError)
}
