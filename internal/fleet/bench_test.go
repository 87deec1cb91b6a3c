package fleet_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	benchMembers, benchRollouts = 1000, 3
	// restTime covers each period of a member, and of its agent's anti-entropy.
	restTime = 150 * time.Second
	// All members connect from one address. Coordinates are Raft writes of Consul's own.
	benchAgent = `limits { http_max_conns_per_client = 10000 }
		disable_coordinates = true
		telemetry { prometheus_retention_time = "1h" }`
)

// BenchmarkThousandMembers gives the figures of "The fleet" in docs/measurements.md. It takes about five minutes, and needs most of a core.
func BenchmarkThousandMembers(b *testing.B) {
	l := labOn(b, testenv.Consul(b, testenv.AgentOptions{OnDisk: true, Config: benchAgent}))
	l.signer, l.PublicKeyFile = newKey(), filepath.Join(b.TempDir(), "fleet.pem")
	testenv.WriteFile(b, l.PublicKeyFile, publicPEM(l.signer))
	f := &benchFleet{lab: l}
	for i := range benchMembers {
		f.addMember(fmt.Sprintf("m%04d", i))
	}
	f.awaitAll("")
	f.rollOut()

	listing, _, err := f.KV.Call(b.Context(), http.MethodGet, "kv/"+f.Key(fleet.ClaimsPrefix), url.Values{"recurse": {""}}, nil)
	testenv.Must(b, err)
	b.ReportMetric(float64(len(listing))/benchMembers, "B/claim")

	writes, reads := f.raftWrites(), f.reads.Load()
	time.Sleep(restTime)
	b.ReportMetric(f.raftWrites()-writes, "writes-at-rest")
	b.ReportMetric(float64(f.reads.Load()-reads)/benchMembers/restTime.Minutes(), "reads/member/min-at-rest")

	worst := map[string]float64{}
	for range benchRollouts {
		figures := f.rollOut()
		b.Log(figures)
		for unit, value := range figures {
			worst[unit] = max(worst[unit], value)
		}
	}
	for unit, value := range worst {
		b.ReportMetric(value, unit)
	}
	b.ReportMetric(0, "ns/op")
}

// benchFleet has members with one service, one claim and one refusal each, whose hooks load at once.
type benchFleet struct {
	*lab
	// reads are those of the members that reach a server.
	reads atomic.Int64

	mu       sync.Mutex
	lastSwap time.Time
}

func (f *benchFleet) addMember(owner string) {
	opts := f.options(owner)
	opts.KV = consulapi.Client{Consul: metered{connect(f.t, f.agent.Address, ""), &f.reads}}
	effects := fleet.Effects{Judged: 1, Rewritten: 1, Findings: denying("web").Findings}
	h := opts.Host.(*host)
	h.onPreview(answering(effects, nil))
	h.onSwap(func(string) (fleet.Effects, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.lastSwap = time.Now()
		return effects, nil
	})
	opts.Refusals = new(retrying).refusals
	f.start(opts)

	var table claims.Table
	store := claims.NewStore(&table, claims.StoreOptions{
		Shared: shared.Storage{Fleet: opts.Fleet}, Folder: claims.FolderIn(opts.Disk.Dir),
		Member: func(context.Context) (string, error) { return fleet.Name(node, owner), nil },
	})
	claims.Join(&table, nil).Hold(model.Key{ID: "web"}, []model.Claim{{Hook: "hosts", Key: owner, Holder: "web", Service: "web"}})
	var running sync.WaitGroup
	running.Go(func() { store.Run(f.t.Context()) })
	f.t.Cleanup(running.Wait)
}

// awaitAll returns once the catalog has every member's last word.
func (f *benchFleet) awaitAll(digest string) {
	isLate := func(m fleet.Listed) bool { return m.Release != digest || m.Services != 1 || m.Down }
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		if members, _ := f.Members(f.t.Context()); len(members) == benchMembers && !slices.ContainsFunc(members, isLate) {
			return
		}
	}
	f.t.Fatalf("not all members are listed with release %s", fleet.Short(digest))
}

// rollOut plans a new release of 16 KiB and applies it, and returns figures by their units.
func (f *benchFleet) rollOut() map[string]float64 {
	noise := make([]byte, 16<<10)
	_, _ = rand.Read(noise)
	r, p, figures := f.pack(string(noise)), f.publisher(), map[string]float64{}
	watch := &stopwatch{Consul: p.KV, largest: map[string]int{}}
	p.KV, p.Timeout = consulapi.Client{Consul: watch}, 2*time.Minute
	on(p, "in force on", func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		figures["s-to-in-force"] = max(figures["s-to-in-force"], f.lastSwap.Sub(watch.published).Seconds())
		figures["s-to-reported"] = max(figures["s-to-reported"], time.Since(watch.published).Seconds())
	})
	rollout := f.stages(1, 10, 50, 100)
	rollout.Watch = 5 * time.Second
	writes, reads := f.raftWrites(), f.reads.Load()
	testenv.Must(f.t, exclusively(f.t.Context(), p, func(ctx context.Context, c fleet.Current) error {
		began := time.Now()
		plan, err := p.Plan(ctx, c, r.Ref, r.archive)
		if figures["s-to-plan"] = time.Since(began).Seconds(); err != nil || plan.Services != benchMembers {
			return cmp.Or(err, fmt.Errorf("the plan has %d services", plan.Services))
		}
		return p.Begin(ctx, c, r.Ref, plan, rollout)
	}))
	f.awaitAll(r.Digest)
	figures["writes/member"], figures["reads/member"] = (f.raftWrites()-writes)/benchMembers, float64(f.reads.Load()-reads)/benchMembers
	for unit, size := range watch.largest {
		figures[unit] = float64(size) / benchMembers
	}
	return figures
}

// raftWrites is the server's own count.
func (f *benchFleet) raftWrites() float64 {
	metrics, _, err := f.KV.Call(f.t.Context(), http.MethodGet, "agent/metrics", url.Values{"format": {"prometheus"}}, nil)
	testenv.Must(f.t, err)
	match := regexp.MustCompile(`\nconsul_raft_apply (\S+)`).FindSubmatch(metrics)
	if match == nil {
		f.t.Fatal("Consul has no metric consul_raft_apply")
	}
	return must(strconv.ParseFloat(string(match[1]), 64))
}

// metered counts the reads that an agent passes on to a server.
type metered struct {
	consulapi.Consul
	reads *atomic.Int64
}

func (m metered) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	if first := firstOp(body); method == http.MethodGet && !strings.HasPrefix(path, "agent/") || first.Verb == "get-tree" {
		m.reads.Add(1)
	}
	return m.Consul.Call(ctx, method, path, query, body)
}

// stopwatch notes when a publisher last began to write the pointer, and the sizes of its listings.
type stopwatch struct {
	consulapi.Consul
	published time.Time
	largest   map[string]int
}

func (s *stopwatch) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	if strings.HasSuffix(firstOp(body).Key, pointerKey) {
		s.published = time.Now()
	}
	answer, index, err := s.Consul.Call(ctx, method, path, query, body)
	for suffix, unit := range map[string]string{"/reports/": "B/member-of-reports", "health/service/" + fleet.DefaultService: "B/member-of-members"} {
		if strings.HasSuffix(path, suffix) {
			s.largest[unit] = max(s.largest[unit], len(answer))
		}
	}
	return answer, index, err
}

// firstOp is zero for a body that is no transaction.
func firstOp(body any) consulapi.Op {
	if ops, _ := body.([]struct{ KV consulapi.Op }); len(ops) > 0 {
		return ops[0].KV
	}
	return consulapi.Op{}
}
