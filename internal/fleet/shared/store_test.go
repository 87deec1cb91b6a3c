package shared_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func fleetAt(t *testing.T, address string) fleet.Fleet {
	provider, err := consul.New(consul.Options{Address: address})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	return fleet.Fleet{Settings: fleet.Settings{Prefix: "registrar"}, KV: consulapi.Client{Consul: provider}}
}

func newFleet(t *testing.T) (fleet.Fleet, *testenv.Agent) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	return fleetAt(t, agent.Address), agent
}

// member is a process with one writer.
type member struct {
	*claims.Store
	*claims.Writer
	t *testing.T
	// resume ends the count with which it starts.
	resume, stop func()
}

// grace outlasts no test.
const grace = 500 * time.Millisecond

func startCounting(t *testing.T, f fleet.Fleet, name, dir string, grace time.Duration) *member {
	var table claims.Table
	m := &member{t: t, Writer: claims.Join(&table, nil), resume: claims.Configure(&table, "", grace)}
	m.Store = claims.NewStore(&table, claims.StoreOptions{
		Shared: shared.Storage{Fleet: f}, Folder: claims.Folder(dir), Grace: grace,
		Member: func(context.Context) (string, error) { return name, nil },
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	m.stop = func() { cancel(); running.Wait() }
	t.Cleanup(m.stop)
	return m
}

func start(t *testing.T, f fleet.Fleet, name, dir string) *member {
	m := startCounting(t, f, name, dir, grace)
	m.resume()
	return m
}

func claim(holder string, keys ...string) (list []model.Claim) {
	for _, key := range keys {
		list = append(list, model.Claim{Hook: "hosts", Key: key, Holder: holder, Service: holder})
	}
	return list
}

func id(name string) model.Key { return model.Key{ID: name} }

// register does what the engine and the gateway do around a write.
func (m *member) register(service string, wanted []model.Claim) error {
	return m.registerWithin(m.t.Context(), service, wanted)
}

func (m *member) registerWithin(ctx context.Context, service string, wanted []model.Claim) error {
	if _, err := m.Await(ctx, id(service), wanted, time.Minute); err != nil {
		return err
	}
	write := m.Begin(id(service), wanted)
	if write == nil {
		return claims.ErrLost
	}
	if err := write.Confirm(ctx); err != nil {
		write.End(model.NotWritten)
		return err
	}
	write.End(model.Written)
	return nil
}

func (m *member) look(service string, wanted []model.Claim) []model.Claim {
	decided, _ := m.Look(id(service), wanted)
	return decided
}

func list(t *testing.T, f fleet.Fleet) ([]claims.Entry, error) {
	entries, err := shared.Storage{Fleet: f}.List(t.Context())
	slices.SortFunc(entries, func(a, b claims.Entry) int { return a.Compare(b.Key) })
	return entries, err
}

func put(t *testing.T, f fleet.Fleet, e claims.Entry, uses ...claims.Use) {
	e.Uses = uses
	testenv.Must(t, shared.Storage{Fleet: f}.Write(t.Context(), []claims.Entry{e}))
}

// awaitUses waits until KV has exactly these, each as "key holder member".
func awaitUses(t *testing.T, f fleet.Fleet, want ...string) {
	t.Helper()
	var got []string
	if !testenv.Poll(func() bool {
		entries, err := list(t, f)
		got = nil
		for _, e := range entries {
			for _, use := range e.Uses {
				got = append(got, fmt.Sprint(e.Key.Key, " ", use.Holder, " ", use.Member))
			}
		}
		return err == nil && slices.Equal(got, want)
	}) {
		t.Fatalf("KV has %q, not %q", got, want)
	}
}

func wantLost(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, claims.ErrLost) {
		t.Fatalf("the claim is not lost: %v", err)
	}
}

func TestARaceHasOneWinner(t *testing.T) {
	f, _ := newFleet(t)
	var members []*member
	for i := range 4 {
		members = append(members, start(t, f, fmt.Sprint("n", i), t.TempDir()))
	}
	for round := range 50 {
		key := fmt.Sprint("host", round)
		var winners atomic.Int32
		var racing sync.WaitGroup
		for i, m := range members {
			racing.Go(func() {
				if err := m.register(key, claim(fmt.Sprint("team", i), key, "www."+key)); err == nil {
					winners.Add(1)
				} else if !errors.Is(err, claims.ErrLost) {
					t.Error(err)
				}
			})
		}
		if racing.Wait(); winners.Load() != 1 {
			t.Fatalf("round %d has %d winners", round, winners.Load())
		}
	}
}

func TestAKeyIsFreedByItsLastUse(t *testing.T) {
	f, _ := newFleet(t)
	a, b, c := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir()), start(t, f, "c", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Must(t, b.register("web", claim("web", "shop")))
	wanted := claim("blog", "free", "shop")
	c.Watch(id("blog"), wanted)
	wantLost(t, c.register("blog", wanted))
	if looked := c.look("blog", wanted); looked[0].Lost || !looked[1].Lost || looked[1].HeldBy != "web" {
		t.Errorf("the loser is told %+v", looked)
	}
	awaitUses(t, f, "shop web a", "shop web b")

	a.Withdraw(id("web"))
	awaitUses(t, f, "shop web b")
	c.Woken()
	b.Withdraw(id("web"))
	testenv.Eventually(t, "the loser is told to look again", func() bool { return len(c.Woken()) > 0 && !claims.AnyDenies(c.look("blog", wanted)) })
	testenv.Must(t, c.register("blog", wanted))
	awaitUses(t, f, "free blog c", "shop blog c")
	c.Withdraw(id("blog"))
	testenv.Eventually(t, "no key is left", func() bool {
		entries, err := list(t, f)
		return err == nil && len(entries) == 0
	})
}

func TestWhatIsRegisteredIsEnteredBesideARival(t *testing.T) {
	f, _ := newFleet(t)
	a, b := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	b.Hold(id("blog"), claim("blog", "shop"))
	awaitUses(t, f, "shop blog b", "shop web a")
	if looked := b.look("blog", claim("blog", "shop"))[0]; looked.Lost || looked.HeldBy != "web" {
		t.Errorf("%+v", looked)
	}

	table, err := claims.Load(t.Context(), shared.Storage{Fleet: f}, "b")
	testenv.Must(t, err)
	if looked, _ := claims.Join(table, nil).Look(id("new"), claim("blog", "shop")); !looked[0].Lost || looked[0].HeldBy != "web" {
		t.Errorf("a check is shown %+v", looked)
	}
}

func TestModesThatDoNotEnforceTakeNoKey(t *testing.T) {
	f, _ := newFleet(t)
	a, wanted := start(t, f, "a", t.TempDir()), claim("web", "warned", "enforced")
	wanted[0].Mode = "warn"
	testenv.Must(t, a.register("web", wanted))
	awaitUses(t, f, "enforced web a")
}

func TestARestartWithTheServersDown(t *testing.T) {
	f, agent := newFleet(t)
	proxy, dir := testenv.NewProxy(t, agent), t.TempDir()
	a := start(t, f, "a", dir)
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Must(t, a.register("old", claim("old", "gone")))
	a.stop()

	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "No cluster leader", 500) })
	a = startCounting(t, fleetAt(t, proxy.Address), "a", dir, grace)
	a.Hold(id("web"), claim("web", "shop"))
	a.resume()
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Must(t, a.register("web-2", claim("web", "shop")))
	testenv.WantError(t, a.register("new", claim("new", "new")), "cannot be settled", "No cluster leader")
	testenv.Eventually(t, "it says that KV is behind", func() bool { return a.Err() != nil })

	proxy.Intercept(nil)
	awaitUses(t, f, "shop web a")
	testenv.Eventually(t, "it has no error", func() bool { return a.Err() == nil })
}

func TestNothingIsFreedBeforeAllIsJudged(t *testing.T) {
	f, agent := newFleet(t)
	proxy, dir := testenv.NewProxy(t, agent), t.TempDir()
	a := start(t, f, "a", dir)
	testenv.Must(t, a.register("web", claim("web", "shop")))
	a.stop()
	a = startCounting(t, fleetAt(t, proxy.Address), "a", dir, grace)
	testenv.Eventually(t, "it has read the key thrice, over more than the grace", func() bool { return len(proxy.Calls("PUT /v1/txn")) > 2 })
	if calls := proxy.Calls("GET /v1/kv"); len(calls) > 0 {
		t.Errorf("it has read the keys of others: %q", calls)
	}
	awaitUses(t, f, "shop web a")
	a.resume()
	awaitUses(t, f)
}

func TestADamagedClaimIsAnError(t *testing.T) {
	f, agent := newFleet(t)
	a, b := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	a.stop()
	entries, err := list(t, f)
	testenv.Must(t, err)
	for value, want := range map[string]string{"damaged": "is not a claim", "": "is not a claim", `{"format":2}`: "has the format 2"} {
		_, err = agent.KV().Put(&api.KVPair{Key: entries[0].Name, Value: []byte(value)}, nil)
		testenv.Must(t, err)
		testenv.WantError(t, b.register("blog", claim("blog", "shop")), want)
		_, err = claims.Load(t.Context(), shared.Storage{Fleet: f}, "b")
		testenv.WantError(t, err, want)
	}
	entries, err = list(t, f)
	testenv.Must(t, err)
	put(t, f, entries[0])
	testenv.Must(t, b.register("blog", claim("blog", "shop")))
}

func TestAServiceGetsAllOfManyKeysOrNone(t *testing.T) {
	f, _ := newFleet(t)
	a, b := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	var keys []string
	for i := range 256 {
		keys = append(keys, fmt.Sprintf("%03d", i))
	}
	testenv.Must(t, b.register("blog", claim("blog", "255")))
	wantLost(t, a.register("web", claim("web", keys...)))
	awaitUses(t, f, "255 blog b")
	testenv.Must(t, a.register("web", claim("web", keys[:255]...)))
	wantLost(t, b.register("blog", claim("blog", "254")))
}

func TestAKeyIsStoredOnceForAMembersInstances(t *testing.T) {
	f, agent := newFleet(t)
	proxy := testenv.NewProxy(t, agent)
	a := startCounting(t, fleetAt(t, proxy.Address), "a", t.TempDir(), time.Hour)
	a.resume()
	for i := range 5000 {
		testenv.Must(t, a.register(fmt.Sprint("web-", i), claim("web", "shop")))
	}
	awaitUses(t, f, "shop web a")
	if calls := proxy.Calls(""); len(calls) > 10 {
		t.Errorf("it has made %d calls", len(calls))
	}
}

func TestAUseForSeveralInstancesIsNotOnesOwn(t *testing.T) {
	f, _ := newFleet(t)
	a, b := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	instances := []model.Key{{Node: "external", ID: "db1"}, {Node: "external", ID: "db2"}}
	for _, instance := range instances {
		a.Hold(instance, claim("db", "shop"))
	}
	testenv.Eventually(t, "both are stored", func() bool {
		entries, err := list(t, f)
		return err == nil && len(entries) == 1 && entries[0].Uses[0].Several
	})
	for _, instance := range instances {
		wantLost(t, b.Begin(instance, claim("blog", "shop")).Confirm(t.Context()))
		b = start(t, f, "b", t.TempDir())
	}
}

func TestAGraceOutlastsARestartWithoutServers(t *testing.T) {
	f, agent := newFleet(t)
	dir := t.TempDir()
	a := startCounting(t, f, "a", dir, time.Hour)
	a.resume()
	testenv.Must(t, a.register("web", claim("web", "shop")))
	a.Leave(id("web"))
	a.stop()
	agent.Stop()
	a = startCounting(t, f, "a", dir, time.Hour)
	a.resume()
	testenv.Eventually(t, "it returns", func() bool { return a.register("web-2", claim("web", "shop")) == nil })
}

func TestADamagedKeyKeepsNoOtherFromBeingMended(t *testing.T) {
	f, agent := newFleet(t)
	a := start(t, f, "a", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "damaged", "lost")))
	entries, err := list(t, f)
	testenv.Must(t, err)
	_, err = agent.KV().Put(&api.KVPair{Key: entries[0].Name, Value: []byte("damaged")}, nil)
	testenv.Must(t, err)
	testenv.Eventually(t, "it has met the damage", func() bool { return a.Err() != nil })
	_, err = agent.KV().Delete(entries[1].Name, nil)
	testenv.Must(t, err)
	awaitUses(t, f, "lost web a")
}

func TestAMemberInsistsOnWhatItHas(t *testing.T) {
	f, _ := newFleet(t)
	a := start(t, f, "a", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Eventually(t, "its grace is started", func() bool {
		entries, err := list(t, f)
		testenv.Must(t, err)
		entries[0].Uses[0].Until = claims.Deadline(time.Hour)
		return shared.Storage{Fleet: f}.Write(t.Context(), entries) == nil
	})
	testenv.Eventually(t, "it has objected", func() bool {
		entries, err := list(t, f)
		return err == nil && !entries[0].Uses[0].HasLeft() && !entries[0].Uses[0].Confirmed.IsZero()
	})
}

// slowToFree holds the first deletion back until it is let go.
type slowToFree struct {
	consulapi.Consul
	isHeld, letGo, isMade chan struct{}
	once                  sync.Once
}

func (s *slowToFree) Call(ctx context.Context, method, path string, query url.Values, body any) (answer []byte, index uint64, err error) {
	isFirst := false
	if ops, _ := body.([]struct{ KV consulapi.Op }); len(ops) > 0 && ops[0].KV.Verb == "delete-cas" {
		s.once.Do(func() { isFirst = true })
	}
	if isFirst {
		close(s.isHeld)
		<-s.letGo
		defer close(s.isMade)
	}
	return s.Consul.Call(ctx, method, path, query, body)
}

func TestAKeyIsNotSettledWhileItIsBeingFreed(t *testing.T) {
	f, _ := newFleet(t)
	slow, own := &slowToFree{Consul: f.KV, isHeld: make(chan struct{}), letGo: make(chan struct{}), isMade: make(chan struct{})}, f
	own.KV = consulapi.Client{Consul: slow}
	a, b := start(t, own, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	a.Withdraw(id("web"))
	<-slow.isHeld

	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if a.registerWithin(brief, "web", claim("web", "shop")) == nil {
		t.Error("it counts on a use whose deletion is under way")
	}
	close(slow.letGo)
	<-slow.isMade
	testenv.Must(t, a.register("web", claim("web", "shop")))
	wantLost(t, b.register("blog", claim("blog", "shop")))
}

func TestKeysWithManyUsesAreEntered(t *testing.T) {
	f, agent := newFleet(t)
	var uses []claims.Use
	for i := range 2000 {
		uses = append(uses, claims.Use{Holder: "web", Member: fmt.Sprintf("node-%04d/default", i), ID: "web", Service: "web"})
	}
	wanted := claim("web", "a", "b", "c", "d", "e", "f", "g", "h")
	for _, c := range wanted {
		put(t, f, claims.Entry{Key: claims.KeyOf(c)}, uses...)
	}
	for len(uses) < 6000 {
		uses = append(uses, uses[0])
	}
	full := claims.Entry{Key: claims.Key{Hook: "hosts", Key: "full"}, Uses: uses}
	_, err := agent.KV().Put(&api.KVPair{Key: f.Key(fleet.ClaimsPrefix + full.Digest()), Value: full.Encode()}, nil)
	testenv.Must(t, err)
	b := start(t, f, "b", t.TempDir())
	testenv.Must(t, b.register("web", claim("web", "full")))
	b.stop()
	_, err = agent.KV().Delete(f.Key(fleet.ClaimsPrefix+full.Digest()), nil)
	testenv.Must(t, err)

	uses = uses[:2000]
	a := start(t, f, "a", t.TempDir())
	a.Hold(id("web"), wanted)
	testenv.Eventually(t, "all have its use", func() bool {
		testenv.Must(t, a.Err())
		entries, err := list(t, f)
		return err == nil && !slices.ContainsFunc(entries, func(e claims.Entry) bool { return len(e.Uses) == len(uses) })
	})
}
