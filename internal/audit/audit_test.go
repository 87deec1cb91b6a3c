package audit_test

import (
	"context"
	"path/filepath"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
)

// wantKinds audits a service with one check, and compares the kind of each message.
func wantKinds(t *testing.T, all []hooks.Hook, want map[string]audit.Kind) {
	t.Helper()
	chain, err := hooks.NewChain(hooks.Options{Hooks: all})
	testenv.Must(t, err)
	web := consul.Instance{Service: model.Service{ID: "web", Name: "web"}, Checks: []model.CheckState{{ID: "c", Type: model.CheckHTTP}}}
	for _, f := range audit.Run(t.Context(), []consul.Instance{web}, audit.Options{Chain: chain}).Findings {
		if f.Kind != want[f.Message] {
			t.Errorf("%q is %q, not %q", f.Message, f.Kind, want[f.Message])
		}
		delete(want, f.Message)
	}
	if len(want) > 0 {
		t.Errorf("not found: %v", want)
	}
}

func TestWhatAPolicyReadsDecidesWhatIsCertain(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "p.rego"), `package registrar.p
		import input.service.checks as probes
		deny contains "a team is required; check the wiki" if not input.service.meta.team
		deny contains {"msg": $"{s.name} has no checks owner"} if { s := input.service; not s.meta.checks_owner }
		deny contains "meta" if not input.service.meta.checks
		deny contains "two checks" if count(input.service.checks) < 2
		warn contains "no check at all, please" if count(input.service.checks) > 0
		deny contains "by a helper" if not fast
		deny contains "by a function" if not has_fast(input.service)
		deny contains "by an import" if every c in probes { not c.interval == "7s" }
		deny contains "by a variable" if { cs := input.service.checks; count(cs) > 0; not cs[0].interval == "7s" }
		deny contains "by a rule" if not service.checks[0].interval == "7s"
		service := input.service
		deny contains "by else" if speed == "slow"
		deny contains "by either" if not fast
		deny contains "by either" if input.service.port == 0
		deny contains "of the guess alone" if input.service.checks[_].interval == "10s"
		fast if input.service.checks[_].interval == "7s"
		has_fast(s) if object.get(s, "checks", [])[_].interval == "7s"
		speed := "none" if { input.service.port == 1 } else := "fast" if { fast } else := "slow"`)
	all, err := policy.Load(t.Context(), policy.Options{Paths: []string{dir}})
	testenv.Must(t, err)
	wantKinds(t, all, map[string]audit.Kind{
		"a team is required; check the wiki": audit.Denied, "web has no checks owner": audit.Denied, "meta": audit.Denied,
		"two checks": audit.Denied, "no check at all, please": audit.Warning, "by either": audit.Denied,
		"by a helper": audit.Possible, "by a function": audit.Possible, "by an import": audit.Possible,
		"by a variable": audit.Possible, "by else": audit.Possible, "by a rule": audit.Possible,
	})
}

// opaque states no basis, as a plugin does not.
type opaque struct{}

func (opaque) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	v := hooks.Validation{Deny: []string{"check the wiki"}}
	checks := in.Service.Checks
	if !slices.ContainsFunc(checks, func(c model.Check) bool { return c.Interval == "5s" }) {
		v.Deny = append(v.Deny, "one every 5s")
	}
	if len(checks) == 0 || slices.ContainsFunc(checks, func(c model.Check) bool { return c.Interval != "1s" }) {
		v.Deny = append(v.Deny, "all fast")
	}
	return v, nil
}

func TestOtherHooksAreComparedOverGuesses(t *testing.T) {
	wantKinds(t, []hooks.Hook{{Name: "h", Validator: opaque{}}},
		map[string]audit.Kind{"check the wiki": audit.Denied, "one every 5s": audit.Possible, "all fast": audit.Possible})
}
