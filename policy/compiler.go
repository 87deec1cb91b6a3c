package policy

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"
)

//go:embed input.schema.json
var inputSchema []byte

// unpredictable names the built-ins that are off. Decisions are cached and
// repeated, so they must follow from the input alone.
func unpredictable(b *ast.Builtin) bool {
	return b.Nondeterministic || strings.HasPrefix(b.Name, "crypto.x509.parse_and_verify_certificates")
}

func capabilities() *ast.Capabilities {
	offered := ast.CapabilitiesForThisVersion()
	offered.Builtins = slices.DeleteFunc(offered.Builtins, unpredictable)
	offered.AllowNet = []string{}
	return offered
}

// parserCapabilities are the parser's default, which it would otherwise list and sort for each text.
var parserCapabilities = sync.OnceValue(func() *ast.Capabilities { return ast.CapabilitiesForThisVersion() })

// InputSchema returns the JSON schema of the hook input, for `opa check --schema`.
func InputSchema() []byte { return slices.Clone(inputSchema) }

// Capabilities returns the built-ins that a policy may use, for `opa check --capabilities`.
func Capabilities() ([]byte, error) { return json.MarshalIndent(capabilities(), "", "  ") }

func newCompiler() *ast.Compiler {
	schemas := ast.NewSchemaSet()
	schemas.Put(ast.SchemaRootRef, util.MustUnmarshalJSON(inputSchema))
	return ast.NewCompiler().WithCapabilities(capabilities()).WithSchemas(schemas).WithEnablePrintStatements(true)
}

// onlyChecks are the stages of OPA's compiler that refuse modules and leave the evaluator nothing that the library needs.
var onlyChecks = []ast.StageID{
	ast.StageCheckUnusedImports, ast.StageCheckKeywordOverrides, ast.StageCheckDuplicateImports, ast.StageCheckVoidCalls,
	ast.StageCheckUndefinedFuncs, ast.StageCheckSafetyRuleHeads, ast.StageCheckRecursion, ast.StageCheckTypes,
	ast.StageCheckUnsafeBuiltins, ast.StageCheckDeprecatedBuiltins, ast.StageBuildRequiredCapabilities,
}

// compilerFor spares the library those stages while it is alone. It has passed them in its tests, and they slow each start.
func compilerFor(src *sources) *ast.Compiler {
	compiler := newCompiler().WithPathConflictsCheck(src.hasData)
	if src.hasUserModules {
		return compiler
	}
	return compiler.WithSkipStages(onlyChecks...)
}

// checkEveryBodies holds the variables of `every` to the schema, which OPA does only
// for those of `some`. It compiles a copy that has comprehensions in their place.
func checkEveryBodies(modules map[string]*ast.Module) error {
	copies, found := map[string]*ast.Module{}, false
	for file, module := range modules {
		copies[file] = module
		if strings.HasPrefix(file, libraryPrefix) {
			continue
		}
		copies[file] = module.Copy()
		ast.WalkExprs(copies[file], func(expr *ast.Expr) bool {
			if every, ok := expr.Terms.(*ast.Every); ok {
				member := ast.Member.Call(every.Value, every.Domain)
				if every.Key != nil {
					member = ast.MemberWithKey.Call(every.Key, every.Value, every.Domain)
				}
				some := ast.NewExpr(&ast.SomeDecl{Symbols: []*ast.Term{member}}).SetLocation(expr.Location)
				body := ast.NewBody(append([]*ast.Expr{some}, every.Body...)...)
				expr.Terms, found = ast.ArrayComprehensionTerm(ast.BooleanTerm(true), body), true
			}
			return false
		})
	}
	if !found {
		return nil
	}
	compiler := newCompiler()
	compiler.Compile(copies)
	return explainErrors(slices.DeleteFunc(compiler.Errors, func(e *ast.Error) bool { return e.Code != ast.TypeErr }))
}

// explainErrors gives each of OPA's errors the form "file:line: cause".
func explainErrors(err error) error {
	var list ast.Errors
	if !errors.As(err, &list) {
		return err
	}
	var errs []error
	for _, e := range list {
		message := e.Message
		if b := ast.BuiltinMap[strings.TrimPrefix(message, "undefined function ")]; b != nil && unpredictable(b) {
			message = b.Name + " is not available: a policy must not depend on the network, the clock or chance"
		}
		if e.Details != nil {
			message += "\n    " + strings.Join(e.Details.Lines(), "\n    ")
		}
		errs = append(errs, errorAt(e.Location, "%s", message))
	}
	return errors.Join(errs...)
}

func errorAt(at *ast.Location, format string, args ...any) error {
	if at == nil {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s:%d: %s", at.File, at.Row, fmt.Sprintf(format, args...))
}
