package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/policies"
)

const (
	onByDefault = "compat"
	// libraryPrefix starts the file names of embedded modules in messages.
	libraryPrefix = "<library>/"
	helperFolder  = "lib"
)

// addLibrary adds the embedded policies that are on or referred to, unless the
// user has a policy of the same name.
func (src *sources) addLibrary(configured map[string]Config) error {
	files, err := fs.Glob(policies.Files(), "*/*.rego")
	if err != nil {
		return err
	}
	known := map[string]bool{}
	var userText strings.Builder
	userPackages := map[string]bool{}
	for _, module := range src.modules {
		userPackages[packageName(module)] = true
		userText.WriteString(module.String())
		if name, ok := policyName(module); ok {
			known[name] = true
		}
	}

	for _, file := range files {
		name := path.Dir(file)
		_, on := configured[name]
		if name != helperFolder {
			known[name] = true
		}
		if isTestFile(file) || name != helperFolder && userPackages["registrar."+name] ||
			!on && name != onByDefault && name != helperFolder && !strings.Contains(userText.String(), "registrar."+name) {
			continue
		}
		if file == policies.TestHelpers && !strings.Contains(userText.String(), "testing") {
			continue
		}
		text, err := fs.ReadFile(policies.Files(), file)
		if err != nil {
			return err
		}
		module, err := src.parseModule(libraryPrefix+file, string(text))
		if err != nil {
			return err
		}
		if !userPackages[packageName(module)] {
			src.modules[libraryPrefix+file], src.library[name] = module, true
		}
	}

	var errs []error
	names := slices.Sorted(maps.Keys(known))
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		if !known[name] {
			errs = append(errs, fmt.Errorf("policy %q is configured but does not exist%s", name, choices(name, names)))
		}
	}
	return errors.Join(errs...)
}

func isEmbedded(rule *ast.Rule) bool { return strings.HasPrefix(rule.Location.File, libraryPrefix) }
