package local_test

import (
	"encoding/json"
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

// faulty fails every write to one key.
type faulty struct {
	memory
	broken string
}

var errDisk = errors.New("the disk is full")

func (f *faulty) Put(key string, record json.RawMessage) error {
	if key == f.broken {
		return errDisk
	}
	return f.memory.Put(key, record)
}

func (f *faulty) Delete(key string) error {
	if key == f.broken {
		return errDisk
	}
	return f.memory.Delete(key)
}

func withTTL(name, checkID string) model.Service {
	return model.Service{Name: name, Checks: []model.Check{{ID: checkID, TTL: "1h"}}}
}

func TestARetryAfterAFailedWriteIsStored(t *testing.T) {
	ctx := t.Context()
	for name, write := range map[string]func(*local.Catalog) error{
		"enable maintenance":  func(c *local.Catalog) error { return c.SetMaintenance("web", true, "") },
		"disable maintenance": func(c *local.Catalog) error { return c.SetMaintenance("db", false, "") },
		"remove a check":      func(c *local.Catalog) error { return c.DeregisterCheck(ctx, model.Ref{}, "k") },
		"move a check, then remove it": func(c *local.Catalog) error {
			if err := c.Register(ctx, withTTL("other", "k")); err != nil {
				return err
			}
			return c.Deregister(ctx, model.Ref{ID: "other"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			store := &faulty{memory: memory{}}
			c := open(t, local.Options{Store: store})
			testenv.Must(t, errors.Join(c.Register(ctx, withTTL("web", "k")), c.Register(ctx, model.Service{Name: "db"}), c.SetMaintenance("db", true, "")))
			if store.broken = "service/web"; name == "disable maintenance" {
				store.broken = "service/db"
			}
			testenv.WantError(t, write(c), errDisk.Error())
			store.broken = ""
			testenv.Must(t, write(c))
			if got, want := statuses(t, open(t, local.Options{Stored: store.memory})), statuses(t, c); got != want {
				t.Errorf("restored %q, but acknowledged %q", got, want)
			}
		})
	}
}

func TestACrashWhileACheckMoves(t *testing.T) {
	for _, broken := range []string{"service/old", "service/new"} {
		t.Run(broken, func(t *testing.T) {
			store, ctx := &faulty{memory: memory{}}, t.Context()
			c := open(t, local.Options{Store: store})
			testenv.Must(t, c.Register(ctx, withTTL("old", "k")))
			store.broken = broken
			testenv.WantError(t, c.Register(ctx, withTTL("new", "k")), errDisk.Error())

			again := open(t, local.Options{Store: store.memory, Stored: maps.Clone(store.memory)})
			if got := statuses(t, again); got != "k=critical" {
				t.Fatalf("after the crash: %q", got)
			}
			testenv.Must(t, again.DeregisterCheck(ctx, model.Ref{}, "k"))
			if got := statuses(t, open(t, local.Options{Stored: store.memory})); got != "" {
				t.Errorf("%s has come back", got)
			}
		})
	}
}

func TestRemovalIsTriedAgainAfterAFailedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &faulty{memory: memory{}}
		c := open(t, local.Options{Store: store})
		testenv.Must(t, c.Register(t.Context(), model.Service{Name: "web", Checks: []model.Check{{ID: "k", TTL: "1s", DeregisterCriticalServiceAfter: "1m"}}}))
		store.broken = "service/web"
		statuses(t, c) // the lock orders this write before the timer's read
		want(t, c, 90*time.Second, "k=critical")
		store.broken = ""
		statuses(t, c)
		want(t, c, time.Minute, "")
	})
}

func TestAnIndexFromBeforeARestartDoesNotBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		indexWith := func(name string) uint64 {
			c := open(t, local.Options{})
			testenv.Must(t, c.Register(t.Context(), model.Service{Name: name}))
			return c.Wait(t.Context(), 0)
		}
		before := indexWith("a")
		time.Sleep(time.Second) // virtual
		if after := indexWith("b"); after <= before {
			t.Errorf("the index went from %d to %d", before, after)
		}
	})
}

func TestAliasCyclesSettleAsCritical(t *testing.T) {
	c := open(t, local.Options{})
	for _, link := range [][2]string{{"a", "b"}, {"b", "c"}, {"c", "a"}} {
		testenv.Must(t, c.Register(t.Context(), model.Service{Name: link[0], Checks: []model.Check{{ID: link[0], AliasService: link[1], Status: model.Passing}}}))
	}
	testenv.Must(t, errors.Join(c.SetMaintenance("", true, ""), c.SetMaintenance("", false, "")))
	if got := statuses(t, c); got != "a=critical b=critical c=critical" {
		t.Error(got)
	}
}

func TestANegativeOutputLimitIsTheDefault(t *testing.T) {
	c := open(t, local.Options{})
	testenv.Must(t, c.Register(t.Context(), model.Service{Name: "web", Checks: []model.Check{{ID: "k", TTL: "1h", OutputMaxSize: -1}}}))
	testenv.Must(t, c.Heartbeat(t.Context(), model.Ref{}, "k", model.Passing, "fine"))
	if output := c.Named("web").Checks[0].Output; output != "fine" {
		t.Errorf("the output is %q", output)
	}
}
