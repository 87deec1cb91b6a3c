package policy

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/arbitrary"
)

func TestEveryVersionOfAnInputBecomesWhatItsJSONWould(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		doc, earlier := arbitrary.Value[hooks.Document](r), converted{}
		for range 5 {
			data, err := json.Marshal(doc)
			testenv.Must(t, err)
			want := ast.MustInterfaceToValue(util.MustUnmarshalJSON(data))
			got, err := termOf(reflect.ValueOf(doc), earlier, 0)
			testenv.Must(t, err)
			if got.String() != want.String() || got.Value.Hash() != want.Hash() {
				t.Fatalf("%s became %v", data, got)
			}
			earlier = converted{reflect.ValueOf(doc), got}
			arbitrary.Change(r, &doc.Service)
			arbitrary.Change(r, &doc)
		}
	}
}

func TestAnInputWithoutJSONIsAnError(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	for want, value := range map[string]any{"cycle": cycle, "unsupported type": make(chan int)} {
		_, err := termOf(reflect.ValueOf(value), converted{}, 0)
		if err == nil {
			t.Fatalf("no error for a value with: %s", want)
		}
		testenv.WantText(t, err.Error(), want)
	}
}
