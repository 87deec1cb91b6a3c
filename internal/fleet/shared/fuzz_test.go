package shared

import (
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/kv"
)

func FuzzClaim(f *testing.F) {
	f.Add([]byte(`{"format": 1, "hook": "h", "key": "k", "uses": [{"holder": "shop", "member": "n/default", "id": "web", "service": "web"}]}`))
	f.Add([]byte(`{"format": 2, "uses": [{}]}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		e := decode(kv.Entry{Key: "name", Value: value, ModifyIndex: 7})
		if e.Damage != nil && len(e.Uses) > 0 {
			t.Errorf("a damaged entry has the uses %v", e.Uses)
		}
		op := e.Replace(fleet.Fleet{}, e.Uses)
		if op.Key != "name" || op.Index != 7 {
			t.Errorf("%+v is not on condition of what was read", op)
		}
		if again := decode(kv.Entry{Key: op.Key, Value: op.Value}); len(e.Uses) > 0 && (again.Key != e.Key || !slices.Equal(again.Uses, e.Uses)) {
			t.Errorf("%+v is written again as %+v", e, again)
		}
	})
}
