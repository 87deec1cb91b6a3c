package policy

import (
	"context"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

var (
	callerRef = ast.MustParseRef("input.caller")
	tokenRef  = ast.MustParseRef("input.caller.token")
)

// noteTokenRead finds out whether a policy reads the caller's token. One that has the rule for that says so itself.
func (p *program) noteTokenRead(ctx context.Context, hook hooks.Hook, found *Findings) error {
	problem := model.Problem{Origin: fmt.Sprintf("policy %q", hook.Name), Message: "with these parameters it reads input.caller.token"}
	if len(p.rulesOf(hook.Name, []string{readsTokenRule})) == 0 {
		if at := p.placeOfTokenRead(hook.Name); at != nil {
			found.TokenReads = append(found.TokenReads, model.Problem{Origin: at.File, Line: at.Row, Message: fmt.Sprintf("policy %q reads input.caller.token", hook.Name)})
		}
		return nil
	}
	input, err := ast.InterfaceToValue(map[string]any{"params": util.MustUnmarshalJSON(hook.Params)})
	if err != nil {
		return err
	}
	answer, err := p.evaluateOnce(ctx, hook.Name, readsTokenRule, input)
	if answer != nil && answer != false {
		found.TokenReads = append(found.TokenReads, problem)
	}
	return err
}

// placeOfTokenRead also takes the key "token" for one in a policy that passes on the whole
// caller, or names it as a key, as with object.get. It returns nil if there is none.
func (p *program) placeOfTokenRead(policy string) *ast.Location {
	rules := p.rulesInUse(policy)
	handlesCaller := slices.ContainsFunc(rules, func(rule *ast.Rule) bool {
		isCaller := func(r read) bool { return r.target.StringPrefix().Equal(callerRef) }
		return p.reads[rule].words["caller"] || slices.ContainsFunc(p.reads[rule].reads, isCaller)
	})
	isToken := func(r read) bool { return r.target.HasPrefix(tokenRef) }
	for _, rule := range rules {
		if handlesCaller && p.reads[rule].words["token"] || slices.ContainsFunc(p.reads[rule].reads, isToken) {
			return rule.Location
		}
	}
	return nil
}
