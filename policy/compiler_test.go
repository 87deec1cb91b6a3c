package policy

import (
	"io/fs"
	"path"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policies"
)

func TestTheLibraryNeedsNoneOfTheStagesThatItIsSpared(t *testing.T) {
	files, err := fs.Glob(policies.Files(), "*/*.rego")
	testenv.Must(t, err)
	all := map[string]Config{}
	for _, file := range files {
		all[path.Dir(file)] = Config{}
	}
	delete(all, helperFolder)
	src, err := readSources(Options{}, false)
	testenv.Must(t, err)
	testenv.Must(t, src.addLibrary(all))

	checked, spared := newCompiler(), compilerFor(src)
	for _, compiler := range []*ast.Compiler{checked, spared} {
		if compiler.Compile(src.modules); compiler.Failed() {
			t.Fatal(compiler.Errors)
		}
	}
	for file, module := range checked.Modules {
		if !module.Equal(spared.Modules[file]) {
			t.Errorf("%s compiles to other rules", file)
		}
		ast.WalkWiths(module, func(with *ast.With) bool {
			if target, _ := with.Target.Value.(ast.Ref); !target.HasPrefix(ast.InputRootRef) {
				t.Errorf("%s: the evaluator needs the types of rules for %v", with.Location, with)
			}
			return false
		})
	}
	if got, want := spared.TypeEnv.GetByRef(ast.InputRootRef), checked.TypeEnv.GetByRef(ast.InputRootRef); got.String() != want.String() {
		t.Errorf("the input has the type %v, not %v", got, want)
	}
}

func TestAUsersModuleIsCheckedWhateverItsName(t *testing.T) {
	const text = "package registrar.a\ndeny contains \"x\" if input.service.nmae"
	_, err := Load(t.Context(), Options{Files: []File{{Path: libraryPrefix + "a.rego", Content: []byte(text)}}})
	if err == nil || !strings.Contains(err.Error(), "input.service.nmae") {
		t.Errorf("the load gives %v", err)
	}
}
