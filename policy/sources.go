package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// v0Symptom is in what OPA says of a rule without `if` or `contains`.
const v0Symptom = "keyword is required"

// textExtensions are those of the files that are loaded, besides bundles.
var textExtensions = []string{".rego", ".json", ".yaml", ".yml"}

// sources are parsed modules, by file name, and the data beside them.
type sources struct {
	modules map[string]*ast.Module
	data    map[string]any
	// library names the policies that came from the embedded library.
	library map[string]bool
	// hasUserModules is set if any module has come from elsewhere.
	hasUserModules bool
	key            *BundleKey
	// read holds the real path of each file and folder, which may be reached twice.
	read   map[string]bool
	budget budget
	// These are as in [Options].
	skipsData, wasAccepted bool
	// onRead may be nil.
	onRead func(File)
	// policyFiles counts the modules of policies, including those reached twice.
	policyFiles int
	// policyPaths are the paths that hold a policy.
	policyPaths []string
	dataFiles   []dataFile
	// bare has the package line of each file that holds nothing else.
	bare  map[string]*ast.Location
	found Findings
}

func readSources(opts Options, needPolicy bool) (*sources, error) {
	src := &sources{
		modules: map[string]*ast.Module{}, data: map[string]any{}, library: map[string]bool{}, read: map[string]bool{},
		bare: map[string]*ast.Location{}, found: Findings{Revisions: map[string]string{}},
		key: opts.BundleKey, onRead: opts.Read, budget: budget{limit: cmp.Or(opts.MaxBytes, DefaultMaxBytes)},
		skipsData: opts.skipsData, wasAccepted: opts.WasAccepted,
	}
	src.passOver(opts.ParamsFiles)
	var errs []error
	for _, file := range opts.Files {
		errs = append(errs, src.addFile(file, false))
	}
	take := func(name string, read func() error) (hasPolicy bool) {
		before := src.policyFiles
		err := read()
		if err == nil && needPolicy && !src.budget.isSpent() && src.policyFiles == before {
			err = cmp.Or(src.strayRules(), fmt.Errorf("%s: no policy here: a policy is a .rego file with `package registrar.<name>`", name))
		}
		errs = append(errs, err)
		return src.policyFiles > before
	}
	for _, path := range opts.Paths {
		if take(path, func() error { return src.readPath(path, nil, nil) }) {
			src.policyPaths = append(src.policyPaths, path)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Bundles)) {
		take(name, func() error { return src.readBundle(name, opts.Bundles[name], false) })
	}
	return src, errors.Join(errs...)
}

// strayRules explains a path without policies by its first rule that was meant as one.
func (src *sources) strayRules() error {
	for _, file := range slices.Sorted(maps.Keys(src.modules)) {
		for _, rule := range src.modules[file].Rules {
			if _, isPolicy := policyName(rule.Module); !isPolicy && isStray(rule) {
				return strayRuleError(rule)
			}
		}
	}
	return nil
}

// readPath reads a file or a folder. As in OPA, data lands under the names of
// the folders between the policy path and the file.
func (src *sources) readPath(path string, dataPath, ancestors []string) error {
	resolved, err := resolve(path)
	if err != nil {
		return fmt.Errorf("policy path %s: %w", path, err)
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return err
	}
	switch {
	case info.IsDir():
	case !isLoaded(path):
		if isMisnamed(path) {
			src.warn(path, 0, "this file is not loaded: policies end in .rego, and data in .json, .yaml or .yml")
		}
		return nil
	case !info.Mode().IsRegular(): // reading a pipe or a device may never end
		return fmt.Errorf("%s: not a regular file", path)
	default:
		return src.readFile(path, resolved, dataPath[:max(len(dataPath)-1, 0)])
	}
	if slices.Contains(ancestors, resolved) {
		return nil // a link back up
	}
	entries, err := os.ReadDir(resolved)
	errs := []error{err}
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "#") {
			errs = append(errs, src.readPath(filepath.Join(path, name), append(slices.Clip(dataPath), name), append(ancestors, resolved)))
		}
	}
	return errors.Join(errs...)
}

func (src *sources) readFile(path, resolved string, dataPath []string) error {
	if src.budget.isSpent() {
		return nil // the file that passed the limit has said so
	}
	content, err := src.budget.read(path, resolved)
	if err != nil {
		return err
	}
	file, repeated := File{Path: path, DataPath: dataPath, Content: content}, src.read[resolved]
	src.read[resolved] = true
	if src.onRead != nil && !repeated {
		src.onRead(file)
	}
	return src.addFile(file, repeated)
}

func isLoaded(path string) bool {
	return isBundle(path) || slices.Contains(textExtensions, strings.ToLower(filepath.Ext(path)))
}

func isBundle(path string) bool {
	path = strings.ToLower(path)
	return strings.HasSuffix(path, ".tgz") || strings.HasSuffix(path, ".tar.gz")
}

func (src *sources) addFile(file File, repeated bool) error {
	path := file.Path
	if isBundle(path) {
		return src.readBundle(path, file.Content, repeated)
	}
	isRego := strings.EqualFold(filepath.Ext(path), ".rego")
	if src.skipsData && !isRego {
		return nil
	}
	if !repeated {
		if err := src.budget.take(path, int64(len(file.Content)), 0); err != nil {
			return err
		}
	}
	content, err := decodeText(path, file.Content)
	if err != nil {
		return err
	}

	if isRego {
		module, err := src.parseModule(path, string(content))
		if err == nil {
			src.addModule(path, module, repeated)
		}
		return err
	}
	if repeated {
		return nil
	}
	data, err := parseData(path, file.DataPath, content, &src.budget)
	if err != nil {
		return err
	}
	return src.addData(data)
}

func (src *sources) addModule(file string, module *ast.Module, repeated bool) {
	if _, ok := policyName(module); ok {
		src.policyFiles++
	}
	if !repeated {
		src.modules[file], src.hasUserModules = module, true
		if len(module.Rules)+len(module.Annotations) == 0 && !isTestFile(file) {
			src.bare[file] = module.Package.Location
		}
	}
}

func (src *sources) parseModule(file, text string) (*ast.Module, error) {
	if err := src.checkRegoText(file, text); err != nil {
		return nil, err
	}
	options := ast.ParserOptions{RegoVersion: ast.RegoV1, ProcessAnnotation: true, Capabilities: parserCapabilities()}
	module, err := ast.ParseModuleWithOpts(file, text, options)
	if err == nil && module != nil {
		return module, nil
	}
	var list ast.Errors
	_, v0Err := ast.ParseModuleWithOpts(file, text, ast.ParserOptions{RegoVersion: ast.RegoV0})
	if errors.As(err, &list) && (v0Err == nil || strings.Contains(list[0].Message, v0Symptom)) {
		return nil, errorAt(list[0].Location, "this is Rego v0 syntax; convert it with `opa fmt --write --v0-v1 %s`, "+
			"which turns `deny[msg] { … }` into `deny contains msg if { … }`", file)
	}
	return nil, explainErrors(cmp.Or(err, fmt.Errorf("%s: the file is empty", file)))
}

// hasData reports whether a rule at path would collide with a data file.
func (src *sources) hasData(path []string) (bool, error) {
	var value any = src.data
	for _, name := range path {
		object, isObject := value.(map[string]any)
		if !isObject {
			return true, nil
		}
		var found bool
		value, found = object[name]
		if !found {
			return false, nil
		}
	}
	return true, nil
}

// dropTests leaves out test packages and test rules, which may use what production
// lacks. It fails on a policy that only its name makes a test.
func (src *sources) dropTests() error {
	var errs []error
	for _, file := range slices.Sorted(maps.Keys(src.modules)) {
		module := src.modules[file]
		if isTestPackage(module) && !src.mentions(packageName(module), func(m *ast.Module) bool { return !isTestPackage(m) }) {
			if i := slices.IndexFunc(module.Rules, isStray); i >= 0 && !slices.ContainsFunc(module.Rules, isTestRule) {
				errs = append(errs, strayRuleError(module.Rules[i]))
			}
			delete(src.modules, file)
		} else if isTestFile(file) {
			for _, rule := range module.Rules {
				if isTestRule(rule) {
					module.Annotations = slices.DeleteFunc(module.Annotations, func(a *ast.Annotations) bool {
						return rule.Ref().GroundPrefix().Equal(a.GetTargetPath())
					})
				}
			}
			module.Rules = slices.DeleteFunc(module.Rules, isTestRule)
		}
	}
	return errors.Join(errs...)
}

func (src *sources) mentions(text string, among func(*ast.Module) bool) bool {
	for _, module := range src.modules {
		if among(module) && strings.Contains(module.String(), text) {
			return true
		}
	}
	return false
}
