package cases

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
)

func TestACheckThatTwoHooksRejectIsNamedOnce(t *testing.T) {
	d := model.Decision{Verdict: model.Allow, RejectedChecks: []model.RejectedCheck{{Hook: "a", ID: "c"}, {Hook: "b", ID: "c"}}}
	c := Case{Verdict: "allow", RejectedChecks: &[]string{"other"}}
	if diff := cmp.Diff([]string{`the rejected checks are ["c"], not ["other"]`}, c.compare(d)); diff != "" {
		t.Error(diff)
	}
}
