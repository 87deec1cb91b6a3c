package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/version"

	"github.com/policy-registrar/registrar/policies"
	"github.com/policy-registrar/registrar/policy"
)

// What Export writes.
const (
	LibraryFolder    = "library"
	SchemaFile       = "input.schema.json"
	CapabilitiesFile = "capabilities.json"
)

// exportFolder is hidden, so that stock OPA loads it and registrar, which has the library built in, does not.
const exportFolder = ".registrar"

// WritePolicy makes a project in dir, which must be new or empty. The last part of dir names the policy.
func WritePolicy(dir string) error {
	name := filepath.Base(dir)
	if err := checkProject(dir, name); err != nil {
		return err
	}
	pkg := identifier(name)
	if _, err := fs.Stat(policies.Files(), pkg); err == nil {
		return fmt.Errorf("the name %q is the library's; choose another", name)
	}
	if ast.IsKeyword(pkg) || ast.RootDocumentNames.Contains(ast.VarTerm(pkg)) || ast.BuiltinMap[pkg] != nil || strings.HasSuffix(pkg, "_test") {
		return fmt.Errorf("the name %q has a meaning of its own in Rego; choose another", name)
	}
	if err := copyTemplate("policy", dir, placeholders(name, "{{opa}}", version.Version)); err != nil {
		return err
	}
	return Export(filepath.Join(dir, exportFolder))
}

// Export writes what OPA's tools need into dir. It replaces an earlier export, and nothing else.
func Export(dir string) error {
	library := filepath.Join(dir, LibraryFolder)
	_, schemaErr := os.Stat(filepath.Join(dir, SchemaFile))
	if existing, _ := os.ReadDir(library); len(existing) > 0 && schemaErr != nil {
		return fmt.Errorf("%s exists and is not from an earlier export", library)
	}
	capabilities, err := policy.Capabilities()
	if err != nil {
		return err
	}
	files := map[string][]byte{SchemaFile: policy.InputSchema(), CapabilitiesFile: capabilities}
	modules, err := fs.Glob(policies.Files(), "*/*.rego")
	for _, module := range modules {
		if err == nil && !strings.HasSuffix(module, "_test.rego") {
			files[path.Join(LibraryFolder, module)], err = fs.ReadFile(policies.Files(), module)
		}
	}
	for name, content := range files {
		if target := filepath.Join(dir, filepath.FromSlash(name)); err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, content, 0o644))
		}
	}
	return err
}
