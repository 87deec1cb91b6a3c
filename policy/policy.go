// Package policy turns Rego packages into hooks.
//
// A policy is a package registrar.<name> with any of the rules deny, warn,
// reject_checks, registrar_claims, registrar_firm_deny, registrar_unwaivable_deny, set,
// add_tags and remove_tags. docs/policies.md is the guide.
package policy

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"

	"github.com/policy-registrar/registrar/hooks"
)

// Options say which policies to load.
type Options struct {
	// Paths are folders, Rego files and OPA bundles. Every policy in them is on.
	Paths []string
	// Read, if set, gets each file that is taken from Paths, once.
	Read func(File)
	// Found, if set, gets the warnings and other findings of policies that have compiled.
	Found func(Findings)
	// Files are taken as if they were in Paths. Those that Read got load the same policies again.
	Files []File
	// Bundles are gzipped OPA bundles held in memory, by a name for messages.
	Bundles map[string][]byte
	// ParamsFiles are not taken as data, should they lie in Paths.
	ParamsFiles []string
	// BundleKey, if set, must have signed every bundle.
	BundleKey *BundleKey
	// Policies configures policies by name, and turns on those of the embedded
	// library. Of the library, only compat is on without an entry.
	Policies map[string]Config
	Limits   hooks.Limits
	// MaxBytes bounds all policy files and data, unpacked. The default is 64 MiB.
	// Evaluations may use four times as much memory, and 256 MiB at least.
	MaxBytes int64
	// WasAccepted is for policies that an earlier load has accepted, perhaps by laxer rules. Missing or misshapen data
	// and repeated keys are then warnings, so that what is stored keeps running.
	WasAccepted bool

	// skipsData leaves out the data files, and checks no signature.
	skipsData bool
}

// File is a Rego file, a data file or a bundle, as the extension of its Path says.
type File struct {
	Path string
	// DataPath is where below data a data file's content lands.
	DataPath []string
	Content  []byte
}

// Config is an operator's choices for one policy.
type Config struct {
	hooks.Settings
	// Params override the entries of the policy's defaults rule. They must be JSON values.
	Params map[string]any
	// ParamOrigins has "file:line" for each of Params that a [ParamsReader] has read. It is nil without such a file.
	ParamOrigins map[string]string
}

// BundleKey verifies signed bundles.
type BundleKey struct {
	// Key is a public key in PEM form, or the secret of an HMAC algorithm.
	Key string
	// Algorithm is RS256 by default.
	Algorithm string
	// Scope, if set, must be the scope in the signature.
	Scope string
}

// Load compiles the policies and returns them as hooks. It fails on anything
// that would make a policy allow or change a service by accident.
func Load(ctx context.Context, opts Options) (_ []hooks.Hook, err error) {
	defer recoverInto(&err)
	src, err := readSources(opts, true)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(src.dropTests(), src.addLibrary(opts.Policies)); err != nil {
		return nil, err
	}
	prog, err := compile(src)
	if err != nil {
		return nil, err
	}
	return prog.hooks(ctx, src, opts)
}

// Rehearse does the part of [Load], or of [Test] if withTests is set, whose time and memory no limit on
// the sources can bound: it compiles the Rego. It is for a process that may be killed, and reports nothing.
func Rehearse(opts Options, withTests bool) {
	defer recoverInto(new(error))
	opts.skipsData = true
	src, err := readSources(opts, !withTests)
	if err == nil && !withTests {
		err = src.dropTests()
	}
	if errors.Join(err, src.addLibrary(opts.Policies)) == nil {
		_, _ = compile(src)
	}
}

// recoverInto turns a panic, of which OPA has some for odd Rego, into an error. It must be deferred.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the policies cannot be compiled: the compiler panicked: %v", cause)
	}
}

// hooks returns the policies that are on, by name.
func (p *program) hooks(ctx context.Context, src *sources, opts Options) ([]hooks.Hook, error) {
	if err := src.unlessAccepted(p.checkGaps(src, opts.Policies)); err != nil {
		return nil, err
	}
	p.useEqualForLargeValues()
	maker := p.newConstantMaker()
	var loaded []hooks.Hook
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(p.policies)) {
		config, configured := opts.Policies[name]
		if !configured && src.library[name] && name != onByDefault {
			continue // compiled only because another policy refers to it
		}
		hook, err := p.hook(ctx, name, config, opts.Limits, maker)
		if err == nil && config.Mode != hooks.Off {
			err = errors.Join(p.noteTokenRead(ctx, hook, &src.found), p.noteProbeUses(hook, &src.found))
		}
		loaded, errs = append(loaded, hook), append(errs, err, p.lintProbeReads(name))
	}
	errs = append(errs, src.unlessAccepted(p.checkData(ctx, src, opts.Policies, loaded)))
	if opts.Found != nil {
		opts.Found(src.findings())
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return loaded, nil
}

// program is a compiled set of modules with their data.
type program struct {
	// isUnderTest lets a policy that needs parameters do without, since its tests bring their own.
	isUnderTest bool

	compiler *ast.Compiler
	store    storage.Store
	// policies are the compiled modules of each policy.
	policies map[string][]*ast.Module
	reads    map[*ast.Rule]*ruleReads
	digest   []byte
	// memoryLimit is what a guard allows an evaluation.
	memoryLimit int64
}

func compile(src *sources) (*program, error) {
	if err := lintRules(src); err != nil {
		return nil, err
	}
	compiler := compilerFor(src)
	store := inmem.NewFromObjectWithOpts(src.data, inmem.OptReturnASTValuesOnRead(true))
	compiler.Compile(src.modules)
	if compiler.Failed() {
		return nil, explainErrors(compiler.Errors)
	}

	if err := checkEveryBodies(src.modules); err != nil {
		return nil, err
	}

	prog := &program{compiler: compiler, store: store, policies: map[string][]*ast.Module{}}
	prog.memoryLimit = memoryLimit(src.budget.limit)
	sum := sha256.New()
	for _, file := range slices.Sorted(maps.Keys(compiler.Modules)) {
		module := compiler.Modules[file]
		if name, ok := policyName(module); ok {
			prog.policies[name] = append(prog.policies[name], module)
		}
		_, _ = fmt.Fprintln(sum, src.modules[file])
	}
	if err := json.NewEncoder(sum).Encode(src.data); err != nil { // which, unlike printing, tells 1 from "1"
		return nil, fmt.Errorf("the policies' data: %w", err)
	}
	prog.digest = sum.Sum(nil)
	if err := prog.analyse(); err != nil {
		return nil, err
	}
	return prog, lintReferences(prog)
}
