package scaffold

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/version"

	"github.com/policy-registrar/registrar/policies"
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
	return ExportHelpers(filepath.Join(dir, exportFolder))
}
