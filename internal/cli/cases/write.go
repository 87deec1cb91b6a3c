package cases

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// widestInline is the longest list or object that is written on one line.
const widestInline = 72

// WriteExpectations sets the attributes of a case block that expect exactly this decision. They show no secret.
func WriteExpectations(body *hclwrite.Body, d model.Decision) {
	seen := observe(d)
	body.SetAttributeRaw("verdict", Tokens(d.Verdict))
	if len(seen.messages) > 0 {
		body.SetAttributeRaw("messages", Tokens(seen.messages))
	}
	if len(seen.rejected) > 0 {
		body.SetAttributeRaw("rejected_checks", Tokens(seen.rejected))
	}
	if claimed := seen.claims(nil); len(claimed) > 0 {
		body.SetAttributeRaw("claims", Tokens(claimed))
	}
	body.SetAttributeRaw("exact", Tokens(true))
	body.SetAttributeRaw("result", Tokens(withoutEmpty("result", seen.shown)))
}

// Tokens returns a value's JSON form as an HCL expression, in which text stays text. It hides no secret.
func Tokens[T any](value T) hclwrite.Tokens {
	var tree any
	decoder := json.NewDecoder(strings.NewReader(string(jsontree.Raw(value))))
	decoder.UseNumber()
	_ = decoder.Decode(&tree)                                                                 // it has just been encoded
	file, _ := hclwrite.ParseConfig([]byte("v = "+render(tree, "")+"\n"), "", hcl.InitialPos) // render writes valid HCL
	return file.Body().GetAttribute("v").Expr().BuildTokens(nil)
}

// render writes decoded JSON as HCL, for a line with that indentation.
func render(value any, indent string) string {
	var items []string
	inner := indent + "  "
	switch value := value.(type) {
	case string:
		return quote(value)
	case []any:
		for _, item := range value {
			items = append(items, render(item, inner))
		}
		if line := strings.Join(items, ", "); fitsInline(line) {
			return "[" + line + "]"
		}
		return "[\n" + inner + strings.Join(items, ",\n"+inner) + ",\n" + indent + "]"
	case map[string]any:
		for _, name := range namesOf(value) {
			items = append(items, renderKey(name)+" = "+render(value[name], inner))
		}
		if len(items) == 0 {
			return "{}"
		} else if line := strings.Join(items, ", "); fitsInline(line) {
			return "{ " + line + " }"
		}
		return "{\n" + inner + strings.Join(items, "\n"+inner) + "\n" + indent + "}"
	}
	return string(jsontree.Raw(value))
}

func fitsInline(line string) bool { return len(line) <= widestInline && !strings.Contains(line, "\n") }

// namesOf sorts an object's names, with those that identify it first.
func namesOf(object map[string]any) []string {
	rank := map[string]int{"id": -2, "name": -1}
	return slices.SortedFunc(maps.Keys(object), func(a, b string) int { return cmp.Or(rank[a]-rank[b], strings.Compare(a, b)) })
}

func renderKey(name string) string {
	if hclsyntax.ValidIdentifier(name) && name != "for" && !strings.HasPrefix(name, byteOrderMark) { // "for" would start a loop
		return name
	}
	return quote(name)
}

const byteOrderMark = "\uFEFF"

func quote(text string) string {
	quoted := string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes())
	// HCL misreads its own escape of a template's start after one more sign.
	return strings.NewReplacer("$$${", `$\u0024{`, "%%%{", `%\u0025{`).Replace(quoted)
}
