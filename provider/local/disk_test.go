package local_test

import (
	"errors"
	"maps"
	"reflect"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

func TestARefusedWriteIsNeitherServedNorRestored(t *testing.T) {
	ctx := t.Context()
	meshed := func(name string) model.Service {
		return model.Service{Name: name, Port: 1}.WithSidecar(&model.Service{})
	}
	for name, test := range map[string]struct {
		broken string
		write  func(*local.Catalog) error
	}{
		"a new service":    {"new", func(c *local.Catalog) error { return c.Register(ctx, model.Service{Name: "new"}) }},
		"a new name":       {"web", func(c *local.Catalog) error { return c.Replace(model.Service{ID: "web", Name: "other"}) }},
		"a new sidecar":    {"new-sidecar-proxy", func(c *local.Catalog) error { return c.Register(ctx, meshed("new")) }},
		"a parent removed": {"db", func(c *local.Catalog) error { return c.Deregister(ctx, model.Ref{ID: "db"}) }},
		"a check added": {"web", func(c *local.Catalog) error {
			return c.RegisterCheck(ctx, model.Ref{ID: "web"}, model.Check{ID: "l", TTL: "1h"})
		}},
		"a check moved":   {"web", func(c *local.Catalog) error { return c.Register(ctx, withTTL("new", "k")) }},
		"a check removed": {"web", func(c *local.Catalog) error { return c.DeregisterCheck(ctx, model.Ref{}, "k") }},
		"maintenance":     {"", func(c *local.Catalog) error { return c.SetMaintenance("", true, "") }},
		"a new status":    {"web", func(c *local.Catalog) error { return c.Heartbeat(ctx, model.Ref{}, "k", model.Passing, "") }},
	} {
		t.Run(name, func(t *testing.T) {
			store := &faulty{memory: memory{}}
			c := open(t, local.Options{Store: store})
			db := model.Service{Name: "db"}.WithSidecar(&model.Service{Checks: []model.Check{{TTL: "1h"}}})
			testenv.Must(t, errors.Join(c.Register(ctx, withTTL("web", "k")), c.Register(ctx, db)))
			before, _ := c.List(ctx)
			stored, version := maps.Clone(store.memory), c.Wait(ctx, 0)

			store.broken = "service/" + test.broken
			testenv.WantError(t, test.write(c), errDisk.Error())
			if after, _ := c.List(ctx); !reflect.DeepEqual(after, before) || c.Wait(ctx, 0) != version {
				t.Errorf("it serves %+v", after)
			}
			if !reflect.DeepEqual(store.memory, stored) {
				t.Errorf("it has stored %s", store.memory)
			}
		})
	}
}

func TestAFullDiskStopsNeitherAStartNorAHeartbeatThatChangesNothing(t *testing.T) {
	store, ctx := &faulty{memory: memory{}}, t.Context()
	c := open(t, local.Options{Store: store})
	testenv.Must(t, errors.Join(c.Register(ctx, withTTL("web", "k")), c.Heartbeat(ctx, model.Ref{}, "k", model.Passing, "")))
	store.broken = "service/web"
	testenv.Must(t, c.Heartbeat(ctx, model.Ref{}, "k", model.Passing, ""))
	store.broken = "service/"
	if got := statuses(t, open(t, local.Options{Store: store, Stored: store.memory})); got != "k=passing" {
		t.Error(got)
	}
}
