package wasm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/policy-registrar/registrar/hooks"
)

const (
	abiPrefix        = "registrar_v1_"
	allocExport      = abiPrefix + "alloc"
	configureExport  = abiPrefix + "configure"
	memoryExport     = "memory"
	initializeExport = "_initialize"
)

func phaseExport(phase hooks.Phase) string { return abiPrefix + string(phase) }

var signatures = map[string]string{
	allocExport:                 "(i32) i32",
	configureExport:             "(i32, i32) i64",
	phaseExport(hooks.Mutate):   "(i32, i32) i64",
	phaseExport(hooks.Validate): "(i32, i32) i64",
	initializeExport:            "()",
}

// checkABI names everything that would keep a module from running as a plugin.
func checkABI(module wazero.CompiledModule, wasi map[string]api.FunctionDefinition) error {
	var faults []string
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	exports := module.ExportedFunctions()
	if module.ExportedMemories()[memoryExport] == nil {
		fault("it does not export %q", memoryExport)
	}
	if exports[allocExport] == nil {
		fault("it does not export %s", allocExport)
	}
	if len(phasesOf(module)) == 0 {
		fault("it exports neither %s nor %s", phaseExport(hooks.Mutate), phaseExport(hooks.Validate))
	}
	if exports["_start"] != nil && exports[initializeExport] == nil && len(faults) > 0 {
		fault("it is a command, not a library (for Go, build with -buildmode=c-shared)")
	}
	for name, export := range exports {
		if want, known := signatures[name]; known && signature(export) != want {
			fault("%s is %s, not %s", name, signature(export), want)
		} else if !known && strings.HasPrefix(name, abiPrefix) {
			fault("the export %s is not part of the ABI", name)
		}
	}
	for _, imported := range module.ImportedFunctions() {
		from, name, _ := imported.Import()
		if from != wasi_snapshot_preview1.ModuleName || wasi[name] == nil || signature(wasi[name]) != signature(imported) {
			fault("it imports %s.%s %s, and only WASI preview 1 is there", from, name, signature(imported))
		}
	}
	for _, imported := range module.ImportedMemories() {
		from, name, _ := imported.Import()
		fault("it imports the memory %s.%s, and must bring its own", from, name)
	}
	slices.Sort(faults)
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}

func signature(f api.FunctionDefinition) string {
	names := func(types []api.ValueType) string {
		var list []string
		for _, t := range types {
			list = append(list, api.ValueTypeName(t))
		}
		return strings.Join(list, ", ")
	}
	return strings.TrimSpace("(" + names(f.ParamTypes()) + ") " + names(f.ResultTypes()))
}

func phasesOf(module wazero.CompiledModule) []hooks.Phase {
	return slices.DeleteFunc([]hooks.Phase{hooks.Mutate, hooks.Validate}, func(phase hooks.Phase) bool {
		return module.ExportedFunctions()[phaseExport(phase)] == nil
	})
}

func importsOf(module wazero.CompiledModule) []string {
	names := []string{}
	for _, imported := range module.ImportedFunctions() {
		_, name, _ := imported.Import()
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
