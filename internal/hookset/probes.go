package hookset

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/suggest"
	"github.com/policy-registrar/registrar/policy"
)

// UnknownProbes warns of the probes that policies read and that a configuration lacks.
func UnknownProbes(c config.Config, found policy.Findings) []model.Problem {
	return unknownProbes(found, c.Hooks.Probes, definesAllProbes(c))
}

// definesAllProbes is false for a member, whose release may bring more, and for policies that are tried without their configuration.
func definesAllProbes(c config.Config) bool {
	hasFile := c.Hooks.BaselinePath != ""
	return hasFile && c.Fleet == nil
}

// warnOfUnknownProbes replaces the warnings that the set has taken over from one with another release.
func (s *Set) warnOfUnknownProbes(defined []model.Probe) {
	others := slices.DeleteFunc(slices.Clone(s.Warnings), func(w model.Problem) bool { return slices.Contains(s.unknownProbes, w) })
	s.unknownProbes = unknownProbes(s.found, defined, s.local.definesAllProbes || s.fleet != nil)
	s.Warnings = append(others, s.unknownProbes...)
}

// unknownProbes reports only what looks like a misspelling unless the defined probes are all that there will be.
func unknownProbes(found policy.Findings, defined []model.Probe, areAll bool) (warnings []model.Problem) {
	var names []string
	for _, p := range defined {
		names = append(names, p.Name)
	}
	for _, use := range found.Probes {
		if hint := suggest.Hint(use.Probe, names); !slices.Contains(names, use.Probe) && (areAll || hint != "") {
			message := fmt.Sprintf("policy %q reads the probe %q, which no probe block defines%s", use.Policy, use.Probe, hint)
			warnings = append(warnings, model.Problem{Origin: cmp.Or(use.File, "params"), Line: use.Line, Message: message})
		}
	}
	return warnings
}
