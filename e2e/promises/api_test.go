package promises

import (
	"cmp"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// mayImport has each public package, and the paths that it may import besides the
// standard library. A path covers those below it only if it ends in a slash.
var mayImport = map[string][]string{
	"core":             {"core/model", "core/internal/", "internal/claims", "internal/precedent/memory", "github.com/hashicorp/go-hclog", "internal/probe"},
	"core/model":       {"internal/marks", "internal/support/jsontree", "internal/support/redact"},
	"core/workload":    {"core", "core/model", "internal/support/redact", "github.com/hashicorp/go-hclog", "internal/support/command"},
	"hooks":            {"core", "core/model", "internal/admit", "internal/marks", "internal/claims", "internal/support/jsontree", "internal/support/overrun", "internal/support/redact"},
	"policies":         {},
	"policy":           {"core", "core/model", "hooks", "policies", "internal/admit", "internal/support/overrun", "internal/support/text", "github.com/open-policy-agent/opa/", "github.com/agext/levenshtein", "github.com/hashicorp/golang-lru/", "go.yaml.in/yaml/v3", "golang.org/x/"},
	"wasm":             {"core/model", "internal/support/backoff", "hooks", "wasm/internal/", "github.com/tetratelabs/wazero/", "github.com/hashicorp/go-hclog", "golang.org/x/"},
	"wasm/guest":       {},
	"wasm/guest/setup": {"wasm/guest"},
	"provider/consul":  {"core", "core/model", "internal/consulapi", "internal/support/backoff", "internal/consulwire", "internal/marks", "internal/support/text", "github.com/hashicorp/consul/api", "github.com/hashicorp/go-version", "golang.org/x/", "internal/support/redact"},
	"provider/catalog": {"core", "core/model", "internal/admit", "internal/consulapi", "internal/support/backoff", "internal/consulwire", "internal/marks", "internal/probe", "internal/support/election", "internal/support/jsontree", "github.com/hashicorp/go-hclog", "golang.org/x/"},
	"provider/local":   {"core", "core/model", "internal/probe", "golang.org/x/", "internal/support/redact"},
	"cmd/registrar":    {"internal/cli", "internal/trial"},

	"core/internal/plan":   {"core/model", "internal/admit", "internal/marks", "internal/support/jsontree", "internal/support/redact"},
	"core/internal/engine": {"core/model", "core/internal/plan", "internal/admit", "internal/claims", "internal/precedent/memory", "internal/support/backoff", "internal/support/logs", "internal/support/outbox", "github.com/hashicorp/go-hclog", "internal/support/redact", "internal/probe", "golang.org/x/"},
	"core/internal/agent":  {"core/model", "core/internal/plan", "core/internal/engine", "internal/admit", "internal/marks"},
	"core/internal/nodes":  {"core/model", "core/internal/plan", "core/internal/engine"},
	"wasm/internal/meter":  {"github.com/tetratelabs/wazero/"},
}

func goList(t *testing.T, env []string, args ...string) (lines [][]string) {
	for line := range strings.Lines(testenv.Run(t, testenv.Root(), slices.Concat(testenv.BuildEnv, env), append([]string{"go", "list"}, args...)...)) {
		if !strings.HasPrefix(line, "go: ") {
			lines = append(lines, strings.Fields(line))
		}
	}
	return lines
}

func TestImportRules(t *testing.T) {
	for _, platform := range [][]string{nil, {"GOOS=windows"}, {"GOOS=wasip1", "GOARCH=wasm"}} {
		for _, line := range goList(t, platform, "-e", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
			name := strings.TrimPrefix(line[0], module+"/")
			allowed, hasRule := mayImport[name]
			top, _, _ := strings.Cut(name, "/")
			if !hasRule && !slices.Contains([]string{"internal", "e2e", "examples"}, top) {
				t.Errorf("%s is public, and has no rule", name)
			}
			for _, imported := range line[1:] {
				host, _, _ := strings.Cut(imported, "/")
				imported = strings.TrimPrefix(imported, module+"/")
				covers := func(path string) bool {
					return imported == path || strings.HasSuffix(path, "/") && strings.HasPrefix(imported+"/", path)
				}
				if hasRule && strings.Contains(host, ".") && !slices.ContainsFunc(allowed, covers) || top == "examples" && strings.HasPrefix(imported, "internal/") {
					t.Errorf("%s must not import %s", name, imported)
				}
			}
		}
	}
	if mod := string(testenv.ReadFile(t, testenv.Root()+"/go.mod")); strings.Contains(mod, "\nreplace") {
		t.Error("a replace directive breaks go install")
	}
}

// The Go API is what the manual and the examples show, with all that those names reach.
func TestTheGoAPI(t *testing.T) {
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(mayImport)) {
		if !strings.Contains(name, "internal") && !strings.HasPrefix(name, "cmd/") {
			paths = append(paths, module+"/"+name)
		}
	}
	exports := map[string]string{}
	for _, line := range goList(t, nil, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...) {
		exports[line[0]] = line[len(line)-1]
	}
	files := token.NewFileSet()
	load := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	public := map[string]*types.Package{}
	for _, path := range paths {
		pkg, err := load.Import(path)
		testenv.Must(t, err)
		public[pkg.Name()] = pkg
	}

	promised, released := promisedNames(t, public), releasedNames(public["core"])
	var facts []string
	for _, pkg := range public {
		for _, name := range pkg.Scope().Names() {
			object := pkg.Scope().Lookup(name)
			if !promised[object] {
				if strings.HasSuffix(files.Position(object.Pos()).Filename, "core/aliases.go") {
					t.Errorf("the alias core.%s is neither shown nor reached; use model.%[1]s", name)
				}
				continue
			}
			own := factsOf(object)
			if alias := released[pkg.Name()+"."+name]; alias != "" { // its members are promised under the alias
				own = []string{"type " + name + " = " + alias}
			}
			for _, fact := range own {
				fact = movedName.ReplaceAllStringFunc(fact, func(name string) string { return cmp.Or(released[name], name) })
				facts = append(facts, strings.TrimPrefix(pkg.Path(), module+"/")+": "+fact)
			}
		}
	}
	wantKept(t, "api.txt", facts)
}

var movedName = regexp.MustCompile(`\bmodel\.\w+`)

// releasedNames maps each type of the model to the alias under which core released it.
func releasedNames(core *types.Package) map[string]string {
	released := map[string]string{}
	for _, name := range core.Scope().Names() {
		if object, ok := core.Scope().Lookup(name).(*types.TypeName); ok && object.IsAlias() {
			released[spell(types.Unalias(object.Type()))] = "core." + name
		}
	}
	return released
}

// factsOf gives each field and method a line, so that adding one breaks nothing. An
// interface is one line, since a new method breaks its implementations.
func factsOf(object types.Object) (facts []string) {
	if !object.Exported() {
		return nil
	}
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", object.Name(), spell(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{"var " + object.Name() + " " + spell(object.Type())}
	case *types.Func:
		return []string{"func " + object.Name() + signature(object)}
	}
	name, kind := "type "+object.Name(), spell(object.Type().Underlying())
	switch underlying := object.Type().Underlying().(type) {
	case *types.Interface:
		kind = "interface"
		for method := range underlying.Methods() {
			kind += "; " + method.Name() + signature(method)
		}
	case *types.Struct:
		kind = "struct"
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				facts = append(facts, strings.TrimSpace(fmt.Sprintf("%s, field %s %s %s", name, field.Name(), spell(field.Type()), underlying.Tag(i))))
			}
		}
	}
	for receiver, typ := range map[string]types.Type{"method": object.Type(), "pointer method": types.NewPointer(object.Type())} {
		for selection := range types.NewMethodSet(typ).Methods() {
			onValueToo := receiver != "method" && types.NewMethodSet(object.Type()).Lookup(object.Pkg(), selection.Obj().Name()) != nil
			if method := selection.Obj().(*types.Func); method.Exported() && !onValueToo && !types.IsInterface(object.Type()) {
				facts = append(facts, fmt.Sprintf("%s, %s %s%s", name, receiver, method.Name(), signature(method)))
			}
		}
	}
	return append(facts, name+" "+kind)
}

func signature(f *types.Func) string { return strings.TrimPrefix(spell(f.Signature()), "func") }

// spell leaves out the names of parameters, which may change.
func spell(typ types.Type) string {
	f, ok := typ.(*types.Signature)
	if !ok {
		return types.TypeString(typ, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple, variadic bool) string {
		var names []string
		for v := range tuple.Variables() {
			names = append(names, spell(v.Type()))
		}
		if last := len(names) - 1; variadic {
			names[last] = "..." + strings.TrimPrefix(names[last], "[]")
		}
		return "(" + strings.Join(names, ", ") + ")"
	}
	return "func" + list(f.Params(), f.Variadic()) + strings.TrimSuffix(" "+list(f.Results(), false), " ()")
}
