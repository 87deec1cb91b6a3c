package shared_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// member is a process with one door.
type member struct {
	*shared.Store
	*claims.Desk
	t *testing.T
	// resume ends the pause with which it starts.
	resume, stop func()
}

func startPaused(t *testing.T, f fleet.Fleet, name, dir string) *member {
	var book claims.Book
	m := &member{t: t, Desk: claims.Open(&book), resume: claims.Pause(&book)}
	m.Store = shared.NewStore(f, &book, dir, func(context.Context) (string, error) { return name, nil })
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	m.stop = func() { cancel(); running.Wait() }
	t.Cleanup(m.stop)
	return m
}

func start(t *testing.T, f fleet.Fleet, name, dir string) *member {
	m := startPaused(t, f, name, dir)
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

// register does what a door does around a write.
func (m *member) register(service string, wanted []model.Claim) error {
	if _, isTaken := m.Take(id(service), wanted); !isTaken {
		return claims.ErrLost
	}
	defer m.GiveBack(id(service))
	err := m.Confirm(m.t.Context(), id(service))
	if err == nil {
		m.Hold(id(service), wanted)
	}
	return err
}

// awaitUses waits until KV has exactly these, each as "key holder member".
func awaitUses(t *testing.T, f fleet.Fleet, want ...string) {
	t.Helper()
	var got []string
	if !testenv.Poll(func() bool {
		entries, err := shared.List(t.Context(), f)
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
	if looked := c.Look(id("blog"), wanted); looked[0].Lost || !looked[1].Lost || looked[1].HeldBy != "web" {
		t.Errorf("the loser is told %+v", looked)
	}
	awaitUses(t, f, "shop web a", "shop web b")

	a.Forget(id("web"))
	awaitUses(t, f, "shop web b")
	c.Stirred()
	b.Forget(id("web"))
	testenv.Eventually(t, "the loser is told to look again", func() bool { return len(c.Stirred()) > 0 && !claims.AnyDenies(c.Look(id("blog"), wanted)) })
	testenv.Must(t, c.register("blog", wanted))
	awaitUses(t, f, "free blog c", "shop blog c")
	c.Forget(id("blog"))
	testenv.Eventually(t, "no key is left", func() bool {
		entries, err := shared.List(t.Context(), f)
		return err == nil && len(entries) == 0
	})
}

func TestWhatIsRegisteredIsEnteredBesideARival(t *testing.T) {
	f, _ := newFleet(t)
	a, b := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	b.Hold(id("blog"), claim("blog", "shop"))
	awaitUses(t, f, "shop blog b", "shop web a")
	if looked := b.Look(id("blog"), claim("blog", "shop"))[0]; looked.Lost || looked.HeldBy != "web" {
		t.Errorf("%+v", looked)
	}

	var book claims.Book
	testenv.Must(t, shared.Show(t.Context(), f, &book, func(u shared.Use) bool { return u.Member == "b" }))
	if looked := claims.Open(&book).Look(id("new"), claim("blog", "shop"))[0]; !looked.Lost || looked.HeldBy != "web" {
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
	a = startPaused(t, fleetAt(t, proxy.Address), "a", dir)
	a.Hold(id("web"), claim("web", "shop"))
	a.resume()
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Must(t, a.register("web-2", claim("web", "shop")))
	testenv.WantError(t, a.register("new", claim("new", "new")), "cannot be settled", "No cluster leader")
	testenv.Eventually(t, "it says that KV is behind", func() bool { return a.Err() != nil })

	proxy.Intercept(nil)
	awaitUses(t, f, "shop web a", "shop web a")
	testenv.Eventually(t, "it has no error", func() bool { return a.Err() == nil })
}

func TestNothingIsFreedBeforeAllIsJudged(t *testing.T) {
	f, agent := newFleet(t)
	proxy, dir := testenv.NewProxy(t, agent), t.TempDir()
	a := start(t, f, "a", dir)
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Eventually(t, "it has noted its keys", func() bool {
		content, _ := os.ReadFile(filepath.Join(dir, "claims.json"))
		return strings.Contains(string(content), `"whole":true`)
	})
	a.stop()
	a = startPaused(t, fleetAt(t, proxy.Address), "a", dir)
	testenv.Eventually(t, "it has read the key twice", func() bool { return len(proxy.Calls("PUT /v1/txn")) > 2 })
	if calls := proxy.Calls("GET "); len(calls) > 0 {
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
	entries, err := shared.List(t.Context(), f)
	testenv.Must(t, err)
	for value, want := range map[string]string{"damaged": "is not a claim", "": "is not a claim", `{"format":2}`: "has the format 2"} {
		_, err = agent.KV().Put(&api.KVPair{Key: entries[0].Stored.Key, Value: []byte(value)}, nil)
		testenv.Must(t, err)
		testenv.WantError(t, b.register("blog", claim("blog", "shop")), want)
		testenv.WantError(t, shared.Show(t.Context(), f, &claims.Book{}, func(shared.Use) bool { return false }), want)
	}
	entries, err = shared.List(t.Context(), f)
	testenv.Must(t, err)
	_, err = f.KV.Do(t.Context(), entries[0].Replace(f, nil))
	testenv.Must(t, err)
	testenv.Must(t, b.register("blog", claim("blog", "shop")))
}

func TestOneServiceHasOneTransaction(t *testing.T) {
	f, _ := newFleet(t)
	a := start(t, f, "a", t.TempDir())
	var keys []string
	for i := range consulapi.MaxOps + 1 {
		keys = append(keys, fmt.Sprint(i))
	}
	testenv.WantError(t, a.register("web", claim("web", keys...)), "one transaction takes 64")
	testenv.Must(t, a.register("web", claim("web", keys[1:]...)))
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
	a.Forget(id("web"))
	<-slow.isHeld

	a.Take(id("web"), claim("web", "shop"))
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if a.Confirm(brief, id("web")) == nil {
		t.Error("it counts on a use whose deletion is under way")
	}
	close(slow.letGo)
	<-slow.isMade
	testenv.Must(t, a.Confirm(t.Context(), id("web")))
	wantLost(t, b.register("blog", claim("blog", "shop")))
}

func TestAMemberThatHasLostItsDiskFreesItsKeys(t *testing.T) {
	f, _ := newFleet(t)
	a, b := start(t, f, "a", t.TempDir()), start(t, f, "b", t.TempDir())
	testenv.Must(t, a.register("web", claim("web", "shop")))
	testenv.Must(t, b.register("blog", claim("blog", "blog")))
	a.stop()
	start(t, f, "a", t.TempDir())
	awaitUses(t, f, "blog blog b")
}

func TestKeysWithManyUsesAreEntered(t *testing.T) {
	f, _ := newFleet(t)
	var uses []shared.Use
	for i := range 2000 {
		uses = append(uses, shared.Use{Holder: "web", Member: fmt.Sprintf("node-%04d/default", i), ID: "web", Service: "web"})
	}
	wanted := claim("web", "a", "b", "c", "d", "e", "f", "g", "h")
	for _, c := range wanted {
		_, err := f.KV.Do(t.Context(), shared.Entry{Key: claims.KeyOf(c)}.Replace(f, uses))
		testenv.Must(t, err)
	}
	a := start(t, f, "a", t.TempDir())
	a.Hold(id("web"), wanted)
	testenv.Eventually(t, "all have its use", func() bool {
		testenv.Must(t, a.Err())
		entries, err := shared.List(t.Context(), f)
		return err == nil && !slices.ContainsFunc(entries, func(e shared.Entry) bool { return len(e.Uses) == len(uses) })
	})
}
