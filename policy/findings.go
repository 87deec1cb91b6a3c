package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Findings are what a load has learnt besides its hooks.
type Findings struct {
	// Warnings say what may keep a policy from doing what it was meant to.
	Warnings []model.Problem
	// Data has each place where a policy that is on reads data, or a rule, by name.
	Data []DataUse
	// TokenReads has a place for each policy that is on and reads input.caller.token.
	TokenReads []model.Problem
	// Revisions has the revision in the manifest of each bundle, by the bundle's name.
	Revisions map[string]string
}

// DataUse is one reference, as far as it is constant: data.org.blocked for data.org.blocked[name].
type DataUse struct {
	Ref  string
	File string
	Line int
	// Exists is false if no file and no rule gives it a value other than null.
	Exists bool
}

func (src *sources) warn(file string, line int, format string, args ...any) {
	src.found.Warnings = append(src.found.Warnings, model.Problem{Origin: file, Line: line, Message: fmt.Sprintf(format, args...)})
}

// inspect holds the data to what the policies read, and notes the findings. A file with a gap
// is an error if a policy may read its data, and else a warning.
func (p *program) inspect(src *sources, opts Options) error {
	reads := p.dataReads(opts.Policies)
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
	if len(errs) > 0 {
		return errors.Join(errs...)
	}

	for _, read := range reads {
		lack := src.lackOf(read)
		src.found.Data = append(src.found.Data, DataUse{Ref: read.ref.String(), File: read.at.File, Line: read.at.Row, Exists: lack == ""})
		if lack != "" {
			src.warn(read.at.File, read.at.Row, "%s", lack)
		}
	}
	for _, file := range slices.Sorted(maps.Keys(src.bare)) {
		src.warn(file, src.bare[file].Row, "the file has no rule; is it cut off?")
	}
	slices.SortStableFunc(src.found.Warnings, func(a, b model.Problem) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Line, b.Line))
	})
	return nil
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
