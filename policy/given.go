package policy

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/util"
)

var hookInputRef = ast.MustParseRef("data.registrar.lib.testing.hook_input")

func isHookInput(rule *ast.Rule) bool {
	return rule.Module != nil && len(rule.Head.Args) == 2 && rule.Ref().Equal(hookInputRef)
}

// unknownGiven has an error if a test gives hook_input a field that the input lacks. No rule can read
// such a field, so the test would judge another service than its author means.
func (p *program) unknownGiven(ctx context.Context, test *ast.Rule) error {
	if !slices.ContainsFunc(p.neededBy([]*ast.Rule{test}), isHookInput) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	var watch givenWatch
	query := topdown.NewQuery(test.Body).WithQueryTracer(&watch)
	_ = p.solve(ctx, query, ast.NewObject(), func(topdown.QueryResult) error { return nil }) // the test's own run has reported any error
	if watch.fault == "" {
		return nil
	}
	return errorAt(test.Location, "this test gives testing.hook_input %s", watch.fault)
}

// givenWatch looks at each call of hook_input, and keeps the first fault.
type givenWatch struct{ fault string }

func (*givenWatch) Enabled() bool { return true }

func (*givenWatch) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (w *givenWatch) TraceEvent(event topdown.Event) {
	if rule, ok := event.Node.(*ast.Rule); ok && event.Op == topdown.ExitOp && w.fault == "" && isHookInput(rule) {
		w.fault = inputFields().unknownField(event.Plug(rule.Head.Args[1]).Value, "input")
	}
}

// fieldSchema is the part of a JSON schema that names fields. An object without Properties may have any.
type fieldSchema struct {
	Ref         string                 `json:"$ref"`
	Definitions map[string]fieldSchema `json:"definitions"`
	Properties  map[string]fieldSchema `json:"properties"`
	Items       *fieldSchema           `json:"items"`
}

var inputFields = sync.OnceValue(func() (schema fieldSchema) {
	if err := util.UnmarshalJSON(inputSchema, &schema); err != nil {
		panic(err) // the schema is built in
	}
	return schema
})

// unknownField describes the first field of value that the schema lacks, or returns "".
func (s fieldSchema) unknownField(value ast.Value, path string) string {
	if s.Ref != "" {
		s = inputFields().Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	switch value := value.(type) {
	case *ast.Array:
		for i := 0; s.Items != nil && i < value.Len(); i++ {
			if fault := s.Items.unknownField(value.Elem(i).Value, path+"["+strconv.Itoa(i)+"]"); fault != "" {
				return fault
			}
		}
	case ast.Object:
		if len(s.Properties) == 0 {
			return ""
		}
		for _, key := range value.Keys() {
			name := strings.Trim(key.String(), `"`)
			field, exists := s.Properties[name]
			if !exists {
				return path + "." + name + ", which no hook gets" + choices(name, slices.Sorted(maps.Keys(s.Properties)))
			}
			if fault := field.unknownField(value.Get(key).Value, path+"."+name); fault != "" {
				return fault
			}
		}
	}
	return ""
}
