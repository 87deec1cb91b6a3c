package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// maxBytes is small because HCL 2 takes several hundred bytes of memory for each token.
const maxBytes = 1 << 20

// Reading is what a file has shown besides its values.
type Reading struct {
	// Blank is set for a file with nothing in it, not even a comment. It is among the warnings.
	Blank    bool
	Warnings []model.Problem
}

// RefuseBlank is for whatever writes to Consul, which a file that has been cut off would leave without its hooks.
func (r Reading) RefuseBlank() error {
	if r.Blank {
		return errors.New(r.Warnings[0].String())
	}
	return nil
}

// DecodeFile reads a file into a struct with gohcl's tags. The file cannot set
// its own limits, so they are fixed.
func DecodeFile[T any](path string, into *T) (Reading, error) { return decodeFile(path, into, false) }

func decodeFile[T any](path string, into *T, allowsRepeats bool) (Reading, error) {
	limits := definition.Limits{Bytes: maxBytes}.WithDefaults()
	content, err := readText(path, limits.Bytes)
	if err != nil {
		return Reading{}, err
	}
	parse, tooDeep := hclparse.NewParser().ParseHCL, tooDeepHCL
	isJSON := strings.EqualFold(filepath.Ext(path), ".json")
	if isJSON {
		parse, tooDeep = hclparse.NewParser().ParseJSON, tooDeepJSON
	}
	if line := tooDeep(content, limits.Nesting); line > 0 {
		return Reading{}, fmt.Errorf("%s:%d: nested deeper than the limit of %d levels", path, line, limits.Nesting)
	}
	file, diagnostics := parse(content, path)
	// HCL takes any bytes in a comment, and refuses them elsewhere.
	if line, found := text.FirstUnreadable(content); found && (isJSON || diagnostics.HasErrors()) {
		return Reading{}, fmt.Errorf("%s:%d: %s", path, line, text.Unreadable)
	}
	if diagnostics.HasErrors() {
		return Reading{}, Errors(diagnostics)
	}
	reading := Reading{Blank: len(bytes.TrimSpace(content)) == 0 && path != os.DevNull}
	if reading.Blank {
		reading.Warnings = []model.Problem{{Origin: path, Line: 1, Message: "the file is empty; is it cut off? To have nothing in it on purpose, leave a comment"}}
	}
	if !allowsRepeats {
		diagnostics = repeatedKeys(file)
	}
	return reading, Errors(append(diagnostics, gohcl.DecodeBody(file.Body, nil, into)...))
}

func readText(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	return text.Decode(content), err
}

// tooDeepHCL returns the line at which content passes the limit, or 0.
func tooDeepHCL(content []byte, limit int) int {
	tokens, _ := hclsyntax.LexConfig(content, "", hcl.InitialPos) // the parser reports its faults
	depth := 1
	for _, t := range tokens {
		switch t.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
			if depth > limit {
				return t.Range.Start.Line
			}
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth--
		}
	}
	return 0
}

func tooDeepJSON(content []byte, limit int) int {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	for depth := 0; ; {
		token, err := decoder.Token()
		if err != nil {
			return 0
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
			if depth > limit {
				return 1 + bytes.Count(content[:decoder.InputOffset()], []byte("\n"))
			}
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
	}
}

// Errors lists diagnostics as "file:line: cause", in the file's order and one for each place.
func Errors(diagnostics hcl.Diagnostics) error {
	var errs []error
	var placed hcl.Diagnostics
	for _, d := range diagnostics {
		if d.Subject == nil {
			errs = append(errs, errors.New(cause(d)))
		} else if !slices.ContainsFunc(placed, func(p *hcl.Diagnostic) bool { return follows(d, p) }) {
			placed = append(placed, d)
		}
	}
	slices.SortStableFunc(placed, func(a, b *hcl.Diagnostic) int {
		return cmp.Or(cmp.Compare(a.Subject.Start.Byte, b.Subject.Start.Byte), cmp.Compare(a.Detail, b.Detail))
	})
	for _, d := range placed {
		errs = append(errs, fmt.Errorf("%s:%d: %s", d.Subject.Filename, d.Subject.Start.Line, cause(d)))
	}
	return errors.Join(errs...)
}

// follows reports whether d is only a consequence of an earlier diagnostic.
func follows(d, earlier *hcl.Diagnostic) bool {
	return d.Summary != earlier.Summary && d.Subject.Overlaps(*earlier.Subject)
}

func cause(d *hcl.Diagnostic) string {
	switch d.Summary {
	case "Invalid JSON keyword", "Variables not allowed": // the first quotes the word, which may be a token
		return "a string needs double quotes, and there are no variables"
	}
	return strings.TrimSuffix(d.Summary+": "+d.Detail, ": ")
}
