package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/hooks"
)

// dataRead is the constant start of a reference to data.
type dataRead struct {
	ref ast.Ref
	at  *ast.Location
	// isRule is set if it names a rule or a part of one, which no data file can give.
	isRule bool
	// hasRules is set if a rule gives any part of it.
	hasRules bool
}

func (r dataRead) path() (names []string) {
	for _, term := range r.ref[1:] {
		names = append(names, string(term.Value.(ast.String)))
	}
	return names
}

// rulesInUse returns the rules that a policy's answers and defaults rest on, helpers included.
func (p *program) rulesInUse(policy string) []*ast.Rule {
	return p.neededBy(append(p.rulesNamed(policy, answerRules...), p.rulesNamed(policy, defaultsRule, editsExemptRule)...))
}

// dataReads returns what the policies that are on read, through helpers too, in the order of the text.
func (p *program) dataReads(configured map[string]Config) (reads []dataRead) {
	var rules []*ast.Rule
	for name := range p.policies {
		if configured[name].Mode != hooks.Off {
			rules = append(rules, p.rulesInUse(name)...)
		}
	}
	var replaced []ast.Ref
	for _, rule := range rules {
		replaced = append(replaced, p.reads[rule].replaced...)
	}
	for _, rule := range slices.DeleteFunc(rules, isEmbedded) {
		for _, r := range p.reads[rule].reads {
			ref := r.target.StringPrefix()
			if ref.HasPrefix(ast.DefaultRootRef) && !slices.ContainsFunc(replaced, ref.HasPrefix) {
				hasRules := len(p.rulesAt(ref)) > 0
				reads = append(reads, dataRead{ref: ref, at: r.at, isRule: p.isRule(ref), hasRules: hasRules})
			}
		}
	}
	order := func(a, b dataRead) int {
		return cmp.Or(cmp.Compare(a.at.File, b.at.File), cmp.Compare(a.at.Row, b.at.Row), a.ref.Compare(b.ref))
	}
	slices.SortFunc(reads, order)
	return slices.CompactFunc(reads, func(a, b dataRead) bool { return order(a, b) == 0 })
}

// lackOf says why a read has no value, or is empty.
func (src *sources) lackOf(read dataRead) string {
	if read.hasRules {
		return ""
	}
	path := read.path()
	value, found := lookUp(src.data, path)
	switch {
	case value != nil:
		return ""
	case found:
		return fmt.Sprintf("%s is null; for nothing on purpose, write [] or {}", read.ref)
	}
	return fmt.Sprintf("%s does not exist: no data file and no rule gives it%s", read.ref, src.hintFor(path))
}

// hintFor guesses what was meant by a path that leads nowhere.
func (src *sources) hintFor(path []string) string {
	known := len(path) - 1
	parent, found := lookUp(src.data, path[:known])
	for !found {
		known--
		parent, found = lookUp(src.data, path[:known])
	}
	for _, file := range src.dataFiles {
		name := filepath.Base(file.path)
		if slices.Equal(file.at, path[:known]) && strings.TrimSuffix(name, filepath.Ext(name)) == path[known] {
			return fmt.Sprintf("; only folders name data, so move %s into a folder %q", file.path, path[known])
		}
	}
	object, _ := parent.(map[string]any)
	if near := closest(path[known], slices.Sorted(maps.Keys(object))); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
