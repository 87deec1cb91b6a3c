package hookset

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// FuzzLastGood gives each recipe its checksum, so that the reading goes on past it.
func FuzzLastGood(f *testing.F) {
	const source = "package registrar.gate\ndeny contains \"closed\" if input.service.port == 1\n"
	digest := digestOf([]byte(source))
	f.Add(fmt.Sprintf(`{"files":[{"path":"gate.rego","data_path":["a"],"sha256":%q}],"bundles":{},
		"policies":{"gate":{"mode":"enforce","order":1,"timeout_ns":0,"may_change":[],"params":{}}},"plugins":[{"name":"p","mode":"off"}],
		"exemptions":[{"hook":"gate","services":["a*"],"reason":"r"}],"service_size":4096,"nesting":64,"hook_timeout_ns":60000000000}`, digest))
	keeper := NewLastGood(config.Config{DataDir: f.TempDir()}, "")
	testenv.WriteFile(f, keeper.path(digest), source)
	f.Fuzz(func(t *testing.T, recipe string) {
		testenv.Must(t, os.WriteFile(keeper.path(indexName), fmt.Appendf(nil, `{"sha256":%q,"set":%s}`, digestOf([]byte(recipe)), recipe), 0o600))
		loader := Loader{LastGood: keeper}
		set, err := loader.loadLastGood(t.Context(), config.Default(), todaysExemptions, hclog.NewNullLogger())
		if err != nil {
			return
		}
		defer set.Close()
		d := set.Admit(t.Context(), model.Request{Service: model.Service{Name: "web", Port: 1}.WithDefaults()})
		if !json.Valid([]byte(recipe)) || d.Verdict == model.Deny && len(d.Denials) == 0 {
			t.Errorf("it has loaded, and decides %+v", d)
		}
	})
}

func FuzzRefusal(f *testing.F) {
	f.Add([]byte(`{"digest": "0123456789abcdef", "moved": 12, "judged": 20, "example": "web"}`))
	f.Add([]byte(`{"digest": "0123456789abcdef", "moved": 12, "judged"`))
	keeper := NewLastGood(config.Config{DataDir: f.TempDir()}, "")
	keeper.Kept = time.Now()
	testenv.WriteFile(f, keeper.path(refusalName), "")
	f.Fuzz(func(t *testing.T, content []byte) {
		testenv.Must(t, os.WriteFile(keeper.path(refusalName), content, 0o600))
		first := keeper.refusal()
		if first != (BrakeError{}) && !json.Valid(content) {
			t.Errorf("a damaged file gives %+v", first)
		}
		testenv.Must(t, keeper.keepRefusal(&first))
		if again := keeper.refusal(); again != first {
			t.Errorf("%+v is kept as %+v", first, again)
		}
	})
}
