package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// Findings are what a load has learnt besides its hooks.
type Findings struct {
	// Warnings say what may keep a policy from doing what it was meant to.
	Warnings []model.Problem
	// Data has each place where a policy that is on reads data, or a rule, by name.
	Data []DataUse
	// TokenReads has a place for each policy that is on and reads input.caller.token.
	TokenReads []model.Problem
	// Probes has each probe that a policy which is on reads by name.
	Probes []ProbeUse
	// Revisions has the revision in the manifest of each bundle, by the bundle's name.
	Revisions map[string]string

	// shapes are those of the data that policies which are on read, by reference.
	shapes map[string]shape
	// libraryParams are those of each policy of the library that is on and has a file of them.
	libraryParams map[string]paramsInForce
}

// DataUse is one reference, as far as it is constant: data.org.blocked for data.org.blocked[name].
type DataUse struct {
	Ref  string
	File string
	Line int
	// Exists is false for optional data that is absent or null.
	Exists bool
}

func (src *sources) warn(file string, line int, format string, args ...any) {
	src.found.Warnings = append(src.found.Warnings, model.Problem{Origin: file, Line: line, Message: fmt.Sprintf(format, args...)})
}

// unlessAccepted turns an error into a warning under [Options.WasAccepted].
func (src *sources) unlessAccepted(err error) error {
	if err == nil || !src.wasAccepted {
		return err
	}
	src.warn("", 0, "%s", err)
	return nil
}

// checkGaps refuses a file with a gap if a policy may read its data, and else warns of it.
func (p *program) checkGaps(src *sources, configured map[string]Config) error {
	var rules []*ast.Rule
	for name := range p.policies {
		if configured[name].Mode != hooks.Off {
			rules = append(rules, p.rulesInUse(name)...)
		}
	}
	reads := p.dataReads(rules)
	var errs []error
	for _, file := range src.dataFiles {
		if file.gap == nil {
			continue
		}
		if slices.ContainsFunc(reads, func(r dataRead) bool { return !r.isRule && overlap(r.path(), file.at) }) {
			errs = append(errs, errors.New(file.gap.String()))
		} else {
			src.found.Warnings = append(src.found.Warnings, *file.gap)
		}
	}
	return errors.Join(errs...)
}

// findings returns all that the load has found, with the warnings in the order of the text.
func (src *sources) findings() Findings {
	for _, file := range slices.Sorted(maps.Keys(src.bare)) {
		src.warn(file, src.bare[file].Row, "the file has no rule; is it cut off?")
	}
	slices.SortStableFunc(src.found.Warnings, func(a, b model.Problem) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Line, b.Line))
	})
	return src.found
}

// isMisnamed reports whether a file that is not loaded was probably meant to be. A backup was not.
func isMisnamed(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	extension := filepath.Ext(name)
	stem := strings.TrimSuffix(name, extension)
	switch extension {
	case ".jsonc", ".json5", ".jsn", ".reg":
		return true
	case ".txt": // which Notepad adds
		return stem == "data" || slices.Contains(textExtensions, filepath.Ext(stem))
	case "", ".toml", ".csv", ".hcl", ".jsonl", ".ndjson":
		return stem == "data"
	}
	return slices.ContainsFunc(textExtensions, func(known string) bool { return sameLetters(extension, known) })
}
