package ledger

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/store"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestARecordUnderItsBareIDMovesToItsNamespace(t *testing.T) {
	path, log := filepath.Join(t.TempDir(), "gateway.db"), hclog.NewNullLogger()
	record := func(namespace, id string, port int) *Record {
		s := model.Service{ID: id, Name: id, Namespace: namespace, Port: port}
		return &Record{State: model.StateSynced, Submitted: s, Admitted: s}
	}
	old, _, err := store.Open[*Record](path, storeFormat, log)
	testenv.Must(t, err)
	testenv.Must(t, old.Put("web", record("Prod", "web", 1)))
	testenv.Must(t, old.Put("db", record("default", "db", 2)))
	testenv.Must(t, old.Close())

	records, err := Open(path, log)
	testenv.Must(t, err)
	records.Put(model.ScopedID{ID: "web"}, record("", "web", 3))
	testenv.Must(t, records.Close())

	records, err = Open(path, log)
	testenv.Must(t, err)
	for id, port := range map[model.ScopedID]int{{Namespace: "prod", ID: "web"}: 1, {ID: "db"}: 2, {ID: "web"}: 3} {
		if r := records.Get(id); r == nil || r.Submitted.Port != port {
			t.Errorf("%s is %+v", id, r)
		}
	}
	testenv.Must(t, records.Close())
	migrated, stored, err := store.Open[*Record](path, storeFormat, log)
	testenv.Must(t, err)
	testenv.Must(t, migrated.Close())
	if keys := slices.Sorted(maps.Keys(stored)); !slices.Equal(keys, []string{"/prod/web", "db", "web"}) {
		t.Errorf("the store has %q", keys)
	}
}
