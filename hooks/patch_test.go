package hooks

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv/arbitrary"
)

func TestAPatchOfMetaAloneDoesWhatAnyPatchWould(t *testing.T) {
	r, direct := rand.New(rand.NewPCG(1, 2)), 0
	for range 1000 {
		service := arbitrary.Value[model.Service](r).WithDefaults().WithoutTokens()
		before := string(jsontree.Raw(service))
		edits := map[string]any{}
		for range r.IntN(3) {
			edits[arbitrary.Text(r)] = []any{nil, arbitrary.Text(r), arbitrary.Text(r), arbitrary.Value[any](r)}[r.IntN(4)]
		}
		set := map[string]any{"meta": edits}
		if _, ok := patchMeta(service, set); !ok {
			continue
		}
		direct++
		got, err := patchService(service, set)
		want, wantErr := patchService(service, map[string]any{"meta": edits, "enable_tag_override": service.EnableTagOverride})
		if err := errors.Join(err, wantErr); err != nil {
			t.Fatalf("%v: %q on %s", err, edits, before)
		}
		gotAsRead, _ := recode[model.Service](got)
		wantAsRead, _ := recode[model.Service](want)
		if !reflect.DeepEqual(gotAsRead, wantAsRead) || !reflect.DeepEqual(got.Meta, want.Meta) {
			t.Fatalf("%q made\n%s and not\n%s", edits, jsontree.Raw(got), jsontree.Raw(want))
		}
		if after := string(jsontree.Raw(service)); after != before {
			t.Fatalf("%q changed %s in place", edits, before)
		}
	}
	if direct < 300 {
		t.Errorf("only %d patches took the short way", direct)
	}
}

func TestASidecarThatRecodingChangesDoesNotCountAsEdited(t *testing.T) {
	sidecar := &model.Service{Proxy: &model.Proxy{Expose: model.Expose{Paths: []model.ExposePath{}}}}
	service := model.Service{Name: "web"}.WithSidecar(sidecar).WithDefaults()
	patched, err := patchService(service, map[string]any{"address": "10.0.0.1"})
	if err != nil || patched.Address != "10.0.0.1" || !reflect.DeepEqual(patched.Sidecar(), service.Sidecar()) {
		t.Errorf("it became %s, %v", jsontree.Raw(patched), err)
	}
}
