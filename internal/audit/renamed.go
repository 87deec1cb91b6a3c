package audit

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
)

// An exemption goes by the submitted name, and the catalog has the name that hooks have made of it.

// anyText stands for a wildcard while hooks rename a pattern. It is valid in any name, and unlikely to occur in one.
const anyText = "qzqzq"

// matcher takes the patterns of exemptions that a chain has compiled already. With none it matches no name.
func matcher(patterns []string) *regexp.Regexp {
	compiled, _ := hooks.CompilePatterns(append([]string{""}, patterns...))
	return compiled
}

// renamedPatterns returns what hooks make of those patterns of names that they change.
func renamedPatterns(ctx context.Context, chain Chain, patterns []string) (renamed []string) {
	for _, pattern := range patterns {
		name := strings.NewReplacer("*", anyText, "?", anyText).Replace(pattern)
		sample := model.Entry{Service: model.Service{Name: name}}
		d := admit.Judge(ctx, chain, admit.Request(gatewaySource, sample, model.Environment{}))
		if d.Service.Name != name {
			renamed = append(renamed, strings.ReplaceAll(d.Service.Name, anyText, "*"))
		}
	}
	return renamed
}

// renamings has the [renamedPatterns] of each exemption of a chain, by its place. Each is found once, when a marked instance needs it.
type renamings []func() []string

func renamingsOf(ctx context.Context, chain Chain) (all renamings) {
	for _, e := range chain.Exemptions() {
		all = append(all, sync.OnceValue(func() []string { return renamedPatterns(ctx, chain, e.Services) }))
	}
	return all
}

// renamedExempt is for the instances that may have been submitted under an exempt name, and now have another.
type renamedExempt struct {
	names *regexp.Regexp
	// chain exempts them under their present names too.
	chain *hooks.Chain
}

// findRenamedExempt returns nil if hooks change no exempt name.
func findRenamedExempt(chain Chain, renamings renamings) *renamedExempt {
	var names []string
	var widened []hooks.Exemption
	all := chain.Hooks()
	for place, e := range chain.Exemptions() {
		if slices.ContainsFunc(all, func(h hooks.Hook) bool { return h.Name == e.Hook }) {
			renamed := renamings[place]()
			e.Services = slices.Concat(e.Services, renamed)
			names, widened = append(names, renamed...), append(widened, e)
		}
	}
	if len(names) == 0 {
		return nil
	}
	wider, _ := hooks.NewChain(hooks.Options{Hooks: all, Exemptions: widened}) // these have been part of a chain
	return &renamedExempt{names: matcher(names), chain: wider}
}

// weaken makes possible those statements on a marked entry that an exemption would hide, had hooks renamed it. r may be nil.
func (r *renamedExempt) weaken(ctx context.Context, e *entry, t trial, statements []Statement) []Statement {
	if r == nil || !r.names.MatchString(e.exemptName()) {
		return statements
	}
	t.admitter = admit.Func(r.chain.Validate)
	ifExempt := t.opinions(ctx, bareChecks(*e.instance))
	for i, s := range statements {
		if !s.isAmong(ifExempt) {
			statements[i].kind = Possible
		}
	}
	return statements
}
