package shared

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func FuzzClaim(f *testing.F) {
	f.Add([]byte(`{"format": 1, "hook": "h", "key": "k", "uses": [{"holder": "shop", "member": "n/default", "id": "web", "service": "web"}]}`))
	f.Add([]byte(`{"format": 2, "uses": [{}]}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		e := decode(consulapi.Entry{Key: "name", Value: value, ModifyIndex: 7})
		if e.Damage != nil && len(e.Uses) > 0 {
			t.Errorf("a damaged entry has the uses %v", e.Uses)
		}
		op := e.Replace(fleet.Fleet{}, e.Uses)
		if op.Key != "name" || op.Index != 7 {
			t.Errorf("%+v is not on condition of what was read", op)
		}
		if again := decode(consulapi.Entry{Key: op.Key, Value: op.Value}); len(e.Uses) > 0 && (again.Key != e.Key || !slices.Equal(again.Uses, e.Uses)) {
			t.Errorf("%+v is written again as %+v", e, again)
		}
	})
}

func FuzzMemory(f *testing.F) {
	f.Add([]byte(`{"keys": [{"hook": "h", "key": "k"}], "whole": true}`))
	f.Add([]byte(`{"whole": true, "keys": [{"hook": "h"}, 7]}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content []byte) {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, "claims.json"), content, 0o600))
		first := NewStore(fleet.Fleet{}, &claims.Book{}, dir, nil)
		if first.isRecalled && !json.Valid(content) {
			t.Error("a damaged file counts as having every key")
		}
		first.save()
		if again := NewStore(fleet.Fleet{}, &claims.Book{}, dir, nil); again.isRecalled != first.isRecalled || !maps.Equal(again.entered, first.entered) {
			t.Errorf("%v is saved as %v", first.entered, again.entered)
		}
	})
}
