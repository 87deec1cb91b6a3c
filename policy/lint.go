package policy

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

const (
	defaultsRule   = "defaults"
	reservedPrefix = "registrar_"
	// paramErrorsRule lets a policy of the library refuse its parameters at load.
	paramErrorsRule = reservedPrefix + "param_errors"
	// readsTokenRule lets a policy say that it reads the caller's token only with some parameters.
	readsTokenRule = reservedPrefix + "reads_token"
	claimsRule     = reservedPrefix + "claims"
	// firmRule has the denials that neither an exemption nor the mode ratchet softens.
	firmRule = reservedPrefix + "firm_deny"
	// unwaivableRule has those that no exemption waives, and that ratchet may tolerate.
	unwaivableRule = reservedPrefix + "unwaivable_deny"
	// editsExemptRule lets a policy edit even the services that are exempt from it.
	editsExemptRule = reservedPrefix + "edits_exempt"
)

var (
	mutateRules   = []string{"set", "remove_tags", "add_tags"}
	validateRules = []string{"deny", "warn", "reject_checks", claimsRule}
	strictRules   = []string{firmRule, unwaivableRule}
	answerRules   = slices.Concat(mutateRules, validateRules, strictRules)
	reservedRules = []string{paramErrorsRule, readsTokenRule, claimsRule, firmRule, unwaivableRule, editsExemptRule}

	// foreignRules are what other tools, or a guess, would call our rules.
	foreignRules = map[string]string{
		"violation": "deny", "violations": "deny", "denied": "deny", "denies": "deny", "denials": "deny", "allow": "deny",
		"warning": "warn", "warnings": "warn", "reject": "reject_checks", "patch": "set", "mutate": "set",
		"params": defaultsRule, "parameters": defaultsRule,
	}
)

func packageName(module *ast.Module) string {
	var parts []string
	for _, term := range module.Package.Path[1:] {
		parts = append(parts, strings.Trim(term.String(), `"`))
	}
	return strings.Join(parts, ".")
}

func policyName(module *ast.Module) (string, bool) {
	name, ok := strings.CutPrefix(packageName(module), "registrar.")
	return name, ok && name != "lib" && !strings.HasPrefix(name, "lib.") && !isTestPackage(module)
}

func isTestPackage(module *ast.Module) bool { return strings.HasSuffix(packageName(module), "_test") }

func isTestFile(file string) bool { return strings.HasSuffix(strings.ToLower(file), "_test.rego") }

func ruleName(rule *ast.Rule) string { return rule.Head.Ref()[0].String() }

func isTestRule(rule *ast.Rule) bool {
	return strings.HasPrefix(strings.TrimPrefix(ruleName(rule), "todo_"), "test_")
}

// lintRules finds rules that would compile and then never mean what they say.
func lintRules(src *sources) error {
	var errs []error
	for _, file := range slices.Sorted(maps.Keys(src.modules)) {
		if _, ok := policyName(src.modules[file]); ok {
			for _, rule := range src.modules[file].Rules {
				errs = append(errs, lintRule(rule))
			}
		}
	}
	return errors.Join(errs...)
}

func lintRule(rule *ast.Rule) error {
	name, head := ruleName(rule), rule.Head
	isSet := head.RuleKind() == ast.MultiValue
	switch {
	case strings.HasPrefix(name, reservedPrefix) && !slices.Contains(reservedRules, name):
		return errorAt(rule.Location, "%s: names that start with %s are reserved%s", name, reservedPrefix, choices(name, reservedRules))
	case name == editsExemptRule && (isSet || len(head.Args) > 0 || len(head.Ref()) > 1):
		return errorAt(rule.Location, "%s must be true or false: write `%s := true`", name, name)
	case name != defaultsRule && !slices.Contains(answerRules, name):
		return nil
	case len(head.Args) > 0:
		return errorAt(rule.Location, "%s cannot be a function", name)
	case name == "set" || name == defaultsRule:
		if isSet || len(head.Ref()) == 1 && isLiteralOtherThan[ast.Object](head.Value) {
			return errorAt(rule.Location, "%s must be an object: write `%s.<field> := <value>`; to add tags, write `add_tags contains <tag>`", name, name)
		}
	case len(head.Ref()) > 1 || !isSet && isLiteralOtherThan[ast.Set](head.Value) && isLiteralOtherThan[*ast.Array](head.Value):
		return errorAt(rule.Location, "%s must be a set: write `%s contains <value> if { … }`", name, name)
	}
	return nil
}

// isLiteralOtherThan reports whether term's type is plain from its text, and is not T.
func isLiteralOtherThan[T ast.Value](term *ast.Term) bool {
	switch term.Value.(type) {
	case T:
		return false
	case ast.Boolean, ast.String, ast.Number, ast.Null, ast.Object, ast.Set, *ast.Array, *ast.TemplateString:
		return true
	}
	return false
}

// lintReferences finds rules that were meant to take effect and that nothing evaluates.
func lintReferences(prog *program) error {
	var rules []*ast.Rule
	for _, file := range slices.Sorted(maps.Keys(prog.compiler.Modules)) {
		if module := prog.compiler.Modules[file]; !isTestPackage(module) {
			rules = append(rules, slices.DeleteFunc(slices.Clone(module.Rules), isTestRule)...)
		}
	}
	used, imported := map[*ast.Rule]bool{}, map[string]bool{}
	for _, rule := range withElse(rules) {
		for _, dependency := range prog.reads[rule].needs {
			used[dependency] = true
			if name := packageName(dependency.Module); name != packageName(rule.Module) {
				imported[name] = true
			}
		}
	}

	var errs []error
	for _, rule := range rules {
		if len(rule.Head.Args) > 0 || isEmbedded(rule) || isTestFile(rule.Location.File) {
			continue
		}
		if _, inPolicy := policyName(rule.Module); !inPolicy {
			if isStray(rule) && !imported[packageName(rule.Module)] {
				errs = append(errs, strayRuleError(rule))
			}
		} else if meant := nearMiss(ruleName(rule)); meant != "" && !used[rule] {
			errs = append(errs, errorAt(rule.Location, "nothing refers to %s, so it has no effect; did you mean %s?", ruleName(rule), meant))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(prog.policies)) {
		if len(errs) == 0 && len(prog.rulesOf(name, answerRules)) == 0 {
			errs = append(errs, errorAt(prog.policies[name][0].Package.Location,
				"policy %q has none of the rules %s; helpers belong under registrar.lib", name, strings.Join(answerRules, ", ")))
		}
	}
	return errors.Join(errs...)
}

// isStray reports whether a rule outside any policy looks meant for one.
func isStray(rule *ast.Rule) bool {
	name := ruleName(rule)
	inLibrary := strings.HasPrefix(packageName(rule.Module)+".", "registrar.lib.")
	return name == "deny" || name == "violation" || slices.Contains(strictRules, name) ||
		!inLibrary && slices.Contains(answerRules, name)
}

func strayRuleError(rule *ast.Rule) error {
	if isTestPackage(rule.Module) {
		return errorAt(rule.Location, "%s in package %s has no effect: a package that ends in _test is no policy", ruleName(rule), packageName(rule.Module))
	}
	return errorAt(rule.Location, "%s in package %s has no effect: name the package registrar.<name> to make it a policy",
		ruleName(rule), packageName(rule.Module))
}

// nearMiss returns the rule that name was probably meant to be.
func nearMiss(name string) string {
	known := append(slices.Clone(answerRules), defaultsRule)
	if slices.Contains(known, name) || slices.Contains(reservedRules, name) {
		return ""
	}
	prefix, _, _ := strings.Cut(strings.ToLower(name), "_")
	switch {
	case foreignRules[name] != "":
		return foreignRules[name]
	case closest(name, known) != "":
		return closest(name, known)
	case prefix == "deny" || prefix == "warn" || prefix == "set":
		return prefix
	case prefix == "violation" || prefix == "reject":
		return foreignRules[prefix]
	}
	return ""
}

// rulesOf returns those of names that a policy defines.
func (p *program) rulesOf(policy string, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !slices.ContainsFunc(p.policies[policy], func(module *ast.Module) bool {
			return slices.ContainsFunc(module.Rules, func(rule *ast.Rule) bool { return ruleName(rule) == name })
		})
	})
}
