package meter

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// sampler has every shape of immediate and of segment. Its constants look like loops and calls.
const sampler = `(module (memory 1) (table $t 4 8 funcref) (table $x 1 externref)
	(global $g (mut i32) (i32.const 0)) (start $start)
	(data (i32.const 0) "\03\40\10\00") (data $d "passive")
	(elem (i32.const 0) $pair) (elem $e func $pair $start) (elem (table $t) (i32.const 1) funcref (ref.null func)) (elem declare func $start)
	(func $start (global.set $g (i32.const 3)))
	(func $pair (result i32 i64) (global.get $g) (i64.const 0x0b10400303))
	(func (export "bulk") (result i32)
		(memory.init $d (i32.const 8) (i32.const 0) (i32.const 7)) (data.drop $d)
		(memory.copy (i32.const 20) (i32.const 0) (i32.const 16)) (memory.fill (i32.const 40) (i32.const 3) (i32.const 9))
		(table.init $t $e (i32.const 2) (i32.const 0) (i32.const 2)) (elem.drop $e)
		(table.copy $t $t (i32.const 1) (i32.const 2) (i32.const 1)) (table.fill $x (i32.const 0) (ref.null extern) (i32.const 1))
		(i32.add (table.grow $t (ref.func $pair) (i32.const 2)) (i32.add (table.size $t) (ref.is_null (table.get $t (i32.const 1))))))
	(func (export "control") (result i32 i64)
		(call_indirect $t (result i32 i64) (i32.const 4))
		(loop (param i32 i64) (result i32 i64) (br_if 0 (global.set $g (i32.sub (global.get $g) (i32.const 1))) (global.get $g)))
		(block (block (br_table 0 1 0 (select (result i32) (i32.const 3) (i32.const 1) (i32.trunc_sat_f64_s (f64.const 0x1.0310p3)))))))
	(func (export "simd") (result i32 f32)
		(v128.store16_lane 3 (i32.const 64) (v128.load8_lane offset=3 3 (i32.const 0) (v128.load32_zero offset=16 (i32.const 4))))
		(i8x16.extract_lane_u 3 (i32x4.add (v128.load (i32.const 0)) (i8x16.shuffle 3 16 11 3 16 11 3 16 11 3 16 11 3 16 11 3
			(v128.const i8x16 3 64 16 0 11 3 64 16 0 11 3 64 16 0 11 3) (i32x4.splat (memory.size)))))
		(f32.const 0x1.0310p3)))`

// generate has binaryen make a module that ends by itself, out of size random bytes.
func generate(t testing.TB, seed byte, size int) []byte {
	dir, noise := t.TempDir(), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(noise)
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "noise"), noise, 0o600))
	testenv.Run(t, dir, nil, testenv.Tool(t, "wasm-opt"), "noise", "-ttf", "--denan", "-o", "module.wasm", "--mvp-features",
		"--enable-simd", "--enable-bulk-memory", "--enable-sign-ext", "--enable-nontrapping-float-to-int", "--enable-multivalue")
	return testenv.ReadFile(t, filepath.Join(dir, "module.wasm"))
}

// observe calls every export, and returns each outcome with the memory that it left.
func observe(t *testing.T, module []byte) (outcomes []string) {
	instance := instantiate(t, module, wazero.NewRuntimeConfig())
	for _, name := range slices.Sorted(maps.Keys(instance.ExportedFunctionDefinitions())) {
		if name == StartFunction {
			continue
		}
		f := instance.ExportedFunction(name)
		results, err := f.Call(t.Context(), make([]uint64, slots(f.Definition().ParamTypes()))...)
		for i, narrow := range narrowSlots(f.Definition().ResultTypes()) {
			if narrow && err == nil {
				results[i] = uint64(uint32(results[i])) // the high half is undefined
			}
		}
		trap, _, _ := strings.Cut(fmt.Sprint(err), "\n")
		memory, _ := instance.Memory().Read(0, instance.Memory().Size())
		outcomes = append(outcomes, fmt.Sprint(name, results, trap, " ", crc32.ChecksumIEEE(memory)))
	}
	return outcomes
}

func slots(types []api.ValueType) int { return len(narrowSlots(types)) }

// narrowSlots says for each 64-bit slot of some values whether it holds only 32 bits.
func narrowSlots(types []api.ValueType) (narrow []bool) {
	const v128 = 0x7b
	for _, t := range types {
		if narrow = append(narrow, t == api.ValueTypeI32 || t == api.ValueTypeF32); t == v128 {
			narrow = append(narrow, false)
		}
	}
	return narrow
}

func TestGeneratedModulesBehaveTheSame(t *testing.T) {
	modules := [][]byte{assemble(t, sampler)}
	for seed := range byte(30) {
		modules = append(modules, generate(t, seed, 8000))
	}
	var returns, vectors, bulks int
	for i, module := range modules {
		want := observe(t, module)
		if diff := cmp.Diff(want, observe(t, metered(t, module))); diff != "" {
			t.Errorf("module %d (-unmetered +metered):\n%s", i, diff)
		}
		returns += strings.Count(strings.Join(want, ""), "<nil>")
		v, b := census(module)
		vectors, bulks = vectors+v, bulks+b
	}
	if returns < 100 || vectors < 500 || bulks < 20 {
		t.Errorf("the modules cover too little: %d calls returned; %d SIMD and %d bulk instructions", returns, vectors, bulks)
	}
}

func TestLongFillsAndCopiesBehaveTheSame(t *testing.T) {
	const size = 20 << 16
	text := fmt.Sprintf(`(module (memory 20) (func $pattern (local $i i32) (loop
		(i32.store (local.get $i) (i32.mul (local.get $i) (i32.const 0x9e3779b1)))
		(br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 4))) (i32.const %d)))))`, size)
	for _, n := range []int{0, quantum, quantum + 1, 2 * quantum, 3*quantum + 17, size, -1} {
		for i, at := range [][2]int{{0, 0}, {1, 0}, {0, 1}, {quantum + 5, 3}, {3, quantum + 5}, {size - n, 7}, {7, size - n + 1}, {-5, 9}} {
			for _, op := range []string{"fill", "copy"} {
				text += fmt.Sprintf(`(func (export "%s %d %d") (call $pattern) (memory.%[1]s (i32.const %[4]d) (i32.const %d) (i32.const %[2]d)))`, op, n, i, at[0], at[1])
			}
		}
	}
	module := assemble(t, text+")")
	if diff := cmp.Diff(observe(t, module), observe(t, metered(t, module))); diff != "" {
		t.Errorf("(-unmetered +metered):\n%s", diff)
	}
}

func census(module []byte) (vectors, bulks int) {
	code := &reader{data: split(module)[codeSection]}
	for range code.count() {
		r := &reader{data: code.sized()}
		for (&additions{spareLocals: maxLocals}).countLocals(r); r.more(); {
			if op, bulk := r.instruction(); bulk {
				bulks++
			} else if op == opVector {
				vectors++
			}
		}
	}
	return vectors, bulks
}

func TestExamplesAnswerTheSame(t *testing.T) {
	for name, want := range map[string]string{"traefik": "traefik.enable=true", "owners": "owner=retail", "zone": "zone=eu-1a"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			module := testenv.ReadFile(t, testenv.ExamplePlugin(t, name))
			answers := func(module []byte) (all []string) {
				plugin := instantiate(t, module, wazero.NewRuntimeConfig())
				mutate, validate := caller(t, plugin, "mutate"), caller(t, plugin, "validate")
				for i := range 600 { // enough for the guests to collect garbage
					input := strings.NewReplacer("10.1.2.3", fmt.Sprintf("%d.%d.2.3", 10+i%2, 1+i%3), "www.example", "www.example"[:11-i%5], "shop-web", "shop-web"[i%7:]).Replace(testenv.PluginInput)
					all = append(all, mutate(t.Context(), input), validate(t.Context(), input))
				}
				return all
			}
			got := answers(metered(t, module))
			testenv.WantText(t, got[0], want)
			if diff := cmp.Diff(answers(module), got); diff != "" {
				t.Errorf("(-unmetered +metered):\n%s", diff)
			}
		})
	}
}
