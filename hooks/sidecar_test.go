package hooks_test

import (
	"fmt"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

func byKind(ofService, ofSidecar string) answers {
	return by(func(s model.Service) string {
		return map[string]string{"": ofService, "connect-proxy": ofSidecar}[s.Kind]
	})
}

func TestHooksValidateWhatIsRegistered(t *testing.T) {
	bare := model.Service{Name: "web", Port: 80}
	for name, c := range map[string]struct {
		service model.Service
		edits   answers
	}{
		"inherited tags":    {withSidecar(bare), byKind(`{"add_tags": ["public"]}`, "")},
		"tags taken away":   {withSidecar(web()), byKind("", `{"remove_tags": ["a", "b"]}`)},
		"inherited address": {withSidecar(bare), byKind(`{"set": {"address": "10.0.0.9"}}`, "")},
		"link":              {withSidecar(bare), byKind(`{"set": {"name": "shop", "port": 81}}`, "")},
		"nested sidecar":    {withSidecar(bare), byKind("", `{"add_tags": ["own"]}`)},
		"rejected check":    {bare.WithSidecar(&model.Service{Checks: []model.Check{{ID: "bad", TTL: "5s"}}}), says("")},
	} {
		t.Run(name, func(t *testing.T) {
			validated := func(mode hooks.Mode) (model.Decision, map[string]model.Service) {
				seen := map[string]model.Service{}
				return admit(t, c.service, hooks.Hook{Name: "h", Settings: hooks.Settings{Mode: mode}, Mutator: c.edits, Validator: by(func(s model.Service) string {
					seen[s.Kind] = s
					return ""
				})}, hooks.Hook{Name: "reject", Validator: by(func(s model.Service) string {
					if len(s.Checks) == 1 {
						return `{"reject_checks": [{"id": "bad", "reason": "no"}]}`
					}
					return ""
				})}), seen
			}
			d, seen := validated(hooks.Enforce)
			equal(t, "verdict "+d.Reason(), d.Verdict, model.Allow)
			equal(t, "service", seen[""], d.Service)
			equal(t, "sidecar", seen["connect-proxy"], d.Service.Instances()[1].Service)
			_, previewed := validated(hooks.DryRun)
			equal(t, "dry run", previewed, seen)
		})
	}
}

func TestFindingsNameTheirSubject(t *testing.T) {
	s := web().WithSidecar(&model.Service{Checks: []model.Check{{ID: "own", TTL: "5s"}}})
	d := admit(t, s, hooks.Hook{Name: "h", Mutator: byKind("", `{"set": {"port": 9}}`), Validator: by(func(s model.Service) string {
		if len(s.Checks) == 1 {
			return `{"reject_checks": [{"id": "own", "reason": "r"}]}`
		}
		return `{"deny": ["sidecar_service: no"]}`
	})})
	equal(t, "denials", d.Denials, []model.Message{{Hook: "h", Message: "sidecar_service: no"}, {Hook: "h", Message: "sidecar_service: sidecar_service: no", Sidecar: true}})
	equal(t, "relative", d.Denials[1].Relative(), d.Denials[0].Relative())
	equal(t, "rejected", d.RejectedChecks, []model.RejectedCheck{{Hook: "h", ID: "own", Reason: "r", Sidecar: true}})
	equal(t, "change", fmt.Sprint(d.Changes[0].Sidecar, d.Changes[0].Path, d.Changes[0].Relative().Path), "true/connect/sidecar_service/port/port")
}
