package model

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv/arbitrary"
)

func TestDiffFindsWhatComparingJSONWould(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		from := arbitrary.Value[Service](r)
		to := from
		if r.IntN(2) == 0 {
			to.Tags = arbitrary.Value[[]string](r)
		}
		if r.IntN(3) > 0 {
			to.Meta = arbitrary.Value[map[string]string](r)
		}
		if r.IntN(3) == 0 {
			arbitrary.Change(r, &to)
		}
		var want []Change
		diffTrees("", treesOf(from), treesOf(to), &want)
		if got := Diff(from, to); !reflect.DeepEqual(got, want) {
			t.Fatalf("from %+v to %+v the changes are\n%+v and not\n%+v", from, to, got, want)
		}
	}
}
