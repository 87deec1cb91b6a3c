package policy

import (
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// A guard cannot look inside a built-in. So each that can allocate much more than its operands hold
// reserves an estimate first.

// An estimate says how many bytes a call allocates. It may stop counting past limit. An operand of the wrong
// type counts as empty, since the built-in refuses it.
type estimate func(operands []*ast.Term, limit int64) int64

var estimates = map[*ast.Builtin]estimate{
	ast.Concat: ofConcat, ast.Sprintf: ofSprintf, ast.RenderTemplate: ofTemplate,
	ast.Replace: ofReplace, ast.ReplaceN: ofReplaceN, ast.RegexReplace: ofRegexReplace,
	ast.Split: ofSplit, ast.SplitN: ofSplit, ast.IndexOfN: ofSplit,
	ast.RegexSplit: ofMatches, ast.RegexFind: ofMatches, ast.RegexFindAllStringSubmatch: ofMatches,
	ast.ArrayConcat: ofArrayConcat, ast.ArrayFlatten: ofFlatten,
	ast.ReachableBuiltin: ofReachable, ast.ReachablePathsBuiltin: ofPaths,
	ast.BitsShiftLeft: ofShift,

	// These write out a value, of which one part may stand in many places.
	ast.InternalTemplateString: ofUnfolding(0, 2), ast.InternalPrint: ofUnfolding(0, 2),
	ast.JSONMarshal: ofUnfolding(0, 4), ast.JSONMarshalWithOptions: ofIndentedJSON, ast.YAMLMarshal: ofUnfolding(0, 16),
	ast.URLQueryEncodeObject: ofUnfolding(0, 4), ast.ObjectUnion: ofUnfolding(1, 1), ast.ObjectUnionN: ofUnfolding(0, 1),

	// These encode or parse a text.
	ast.HexEncode: ofText(4), ast.Base64Encode: ofText(3), ast.Base64UrlEncode: ofText(3), ast.Base64UrlEncodeNoPad: ofText(3),
	ast.URLQueryEncode: ofText(6), ast.GlobQuoteMeta: ofText(4), ast.JSONUnmarshal: ofText(32), ast.JWTDecode: ofText(32),
	ast.YAMLUnmarshal: ofText(128), ast.YAMLIsValid: ofText(128), ast.RegoParseModule: ofText(512),
	ast.GraphQLParse: ofText(512), ast.GraphQLParseAndVerify: ofText(512), ast.GraphQLParseQuery: ofText(512),
	ast.GraphQLParseSchema: ofText(512), ast.GraphQLIsValid: ofText(512), ast.GraphQLSchemaIsValid: ofText(512),
}

// OPA has one table of built-ins for the whole process. An evaluation without a guard, as a program that
// embeds this package may have, gets the built-in as it was.
func init() {
	for builtin, bytesOf := range estimates {
		original := topdown.GetBuiltin(builtin.Name)
		builtin.CanSkipBctx = false // or the call has no context
		topdown.RegisterBuiltinFunc(builtin.Name, func(call topdown.BuiltinContext, operands []*ast.Term, yield func(*ast.Term) error) error {
			isIdle := builtin == ast.InternalPrint && call.PrintHook == nil
			if g := guardOf(call.Context); g != nil && !isIdle && !g.reserve(bytesOf(operands, g.limit), call.Location) {
				return topdown.Halt{Err: errStopped}
			}
			return original(call, operands, yield)
		})
	}
}

func textOf(term *ast.Term) string {
	text, _ := term.Value.(ast.String)
	return string(text)
}

func lengthOf(term *ast.Term) int64 { return int64(len(textOf(term))) }

func countIn(text, part string) int64 { return int64(strings.Count(text, part)) }

// forEachItem calls f with each item of an array or a set.
func forEachItem(term *ast.Term, f func(*ast.Term)) {
	if items, ok := term.Value.(interface{ Foreach(func(*ast.Term)) }); ok {
		items.Foreach(f)
	}
}

func countItems(term *ast.Term) int64 {
	if items, ok := term.Value.(interface{ Len() int }); ok {
		return int64(items.Len())
	}
	return 0
}
