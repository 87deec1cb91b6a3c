package promises

import (
	"go/types"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	qualifiedName = regexp.MustCompile(`\b([a-z]+)\.([A-Z]\w*)`)
	bareName      = regexp.MustCompile("`([A-Z]\\w*)[`.(]")
)

// pagesAbout has the pages that write the names of some packages without the package.
var pagesAbout = map[string][]string{
	"docs/workloads.md": {"workload", "core"},
	"docs/plugins.md":   {"guest"},
}

func isManualOrExample(file string) bool {
	if path.Ext(file) == ".go" {
		return strings.HasPrefix(file, "examples/") || path.Base(file) == "example_test.go"
	}
	return file == "README.md" || path.Dir(file) == "docs" && path.Ext(file) == ".md"
}

// shownNames returns what the manual and the examples show of the public packages, which go by their names.
func shownNames(t *testing.T, public map[string]*types.Package) (shown []types.Object) {
	testenv.Must(t, fs.WalkDir(os.DirFS(testenv.Root()), ".", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !isManualOrExample(file) {
			return err
		}
		text := string(testenv.ReadFile(t, path.Join(testenv.Root(), file)))
		for _, match := range qualifiedName.FindAllStringSubmatch(text, -1) {
			pkg := public[match[1]]
			if pkg == nil {
				continue
			}
			if object := pkg.Scope().Lookup(match[2]); object != nil {
				shown = append(shown, object)
			} else {
				t.Errorf("%s shows %s, which does not exist", file, match[0])
			}
		}
		for _, match := range bareName.FindAllStringSubmatch(text, -1) {
			for _, name := range pagesAbout[file] {
				if object := public[name].Scope().Lookup(match[1]); object != nil {
					shown = append(shown, object)
					break
				}
			}
		}
		return nil
	}))
	return shown
}

// promisedNames returns the names that are shown, the types that those reach, and the aliases and constants of
// each such type.
func promisedNames(t *testing.T, public map[string]*types.Package) map[types.Object]bool {
	promised := map[types.Object]bool{}
	var reach func(types.Type)
	reach = func(typ types.Type) {
		if named, ok := types.Unalias(typ).(*types.Named); ok {
			pkg := named.Obj().Pkg()
			if promised[named.Obj()] || pkg == nil || public[pkg.Name()] != pkg {
				return
			}
			promised[named.Obj()] = true
		}
		for _, part := range partsOf(types.Unalias(typ)) {
			reach(part)
		}
	}
	for _, object := range shownNames(t, public) {
		reach(object.Type())
		promised[object] = true
	}
	for _, pkg := range public {
		for _, name := range pkg.Scope().Names() {
			switch object := pkg.Scope().Lookup(name); object.(type) {
			case *types.Const, *types.TypeName:
				if named, ok := types.Unalias(object.Type()).(*types.Named); ok && promised[named.Obj()] {
					promised[object] = true
				}
			}
		}
	}
	return promised
}

// partsOf returns the types of the exported fields and methods, the elements, the parameters and the results of typ.
func partsOf(typ types.Type) (parts []types.Type) {
	add := func(object types.Object) {
		if object.Exported() {
			parts = append(parts, object.Type())
		}
	}
	switch typ := typ.(type) {
	case *types.Named:
		for selection := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
			add(selection.Obj())
		}
		return append(parts, typ.Underlying())
	case *types.Interface:
		for method := range typ.Methods() {
			add(method)
		}
	case *types.Struct:
		for field := range typ.Fields() {
			add(field)
		}
	case *types.Signature:
		return []types.Type{typ.Params(), typ.Results()}
	case *types.Tuple:
		for v := range typ.Variables() {
			parts = append(parts, v.Type())
		}
	case *types.Map:
		return []types.Type{typ.Key(), typ.Elem()}
	case interface{ Elem() types.Type }:
		return []types.Type{typ.Elem()}
	}
	return parts
}
