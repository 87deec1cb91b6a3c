package meter

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func assemble(t testing.TB, text string, flags ...string) []byte {
	t.Helper()
	return testenv.ReadFile(t, testenv.WAT(t, text, flags...))
}

// admit does what the host does at load.
func admit(module []byte) ([]byte, error) {
	metered, err := Instrument(module)
	if err != nil {
		return nil, err
	}
	return metered, Validate(context.Background(), module)
}

func metered(t testing.TB, module []byte) []byte {
	t.Helper()
	module, err := admit(module)
	testenv.Must(t, err)
	return module
}

func instantiate(t testing.TB, module []byte, config wazero.RuntimeConfig) api.Module {
	t.Helper()
	ctx := experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0))
	r := wazero.NewRuntimeWithConfig(ctx, config)
	t.Cleanup(func() { _ = r.Close(ctx) })
	wasi_snapshot_preview1.MustInstantiate(ctx, r)
	compiled, err := r.CompileModule(ctx, module)
	testenv.Must(t, err)
	support := r.NewHostModuleBuilder("fuzzing-support") // what binaryen's modules log to
	for _, f := range compiled.ImportedFunctions() {
		_, name, _ := f.Import()
		support.NewFunctionBuilder().WithGoFunction(api.GoFunc(func(context.Context, []uint64) {}), f.ParamTypes(), f.ResultTypes()).Export(name)
	}
	_, err = support.Instantiate(ctx)
	testenv.Must(t, err)
	instance, err := r.InstantiateModule(ctx, compiled, wazero.NewModuleConfig().WithSysNanotime().WithStartFunctions(StartFunction, "_initialize"))
	testenv.Must(t, err)
	return instance
}

// caller returns a function that calls one phase of a plugin.
func caller(t testing.TB, plugin api.Module, phase string) func(context.Context, string) string {
	if phase != "configure" && plugin.ExportedFunction("registrar_v1_configure") != nil {
		_, params, _ := strings.Cut(testenv.PluginInput, `"params":`)
		caller(t, plugin, "configure")(t.Context(), strings.TrimSuffix(params, "}"))
	}
	alloc, run := plugin.ExportedFunction("registrar_v1_alloc"), plugin.ExportedFunction("registrar_v1_"+phase)
	return func(ctx context.Context, input string) string {
		stack := []uint64{uint64(len(input)), uint64(len(input))}
		err := alloc.CallWithStack(ctx, stack)
		if err == nil && plugin.Memory().WriteString(uint32(stack[0]), input) {
			err = run.CallWithStack(ctx, stack)
		}
		if err != nil {
			t.Fatal(err)
		}
		answer, _ := plugin.Memory().Read(uint32(stack[0]>>32), uint32(stack[0]))
		return string(answer)
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// The meter rests on this: were wazero to stay in native code for memory.grow 0,
// or to keep the stop global in a register, the test would hang.
func TestWazeroYieldsOnMemoryGrowAndSeesAGlobalSetFromOutside(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	instance := instantiate(t, assemble(t, `(module (memory 1)
		(global $stop (export "stop") (mut i32) (i32.const 0))
		(global $running (export "running") (mut i32) (i32.const 0))
		(func $yield (result i32) (drop (memory.grow (i32.const 0))) (global.get $stop))
		(func (export "spin") (global.set $running (i32.const 1)) (loop (br_if 0 (i32.eqz (call $yield))))))`), wazero.NewRuntimeConfig())
	done := make(chan error)
	go func() {
		_, err := instance.ExportedFunction("spin").Call(t.Context())
		done <- err
	}()
	testenv.Eventually(t, "the guest runs", func() bool { return instance.ExportedGlobal("running").Get() == 1 })
	runtime.GC()
	instance.ExportedGlobal("stop").(api.MutableGlobal).Set(1)
	testenv.Must(t, <-done)
}
