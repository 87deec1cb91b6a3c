package meter

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// raw returns a module with a memory and one function, and with sections replaced.
func raw(replaced map[byte]string) []byte {
	sections := map[byte][]byte{typeSection: {1, 0x60, 0, 0}, functionSection: {1, 0}, memorySection: {1, 0, 1}, codeSection: {1, 2, 0, opEnd}}
	for id, content := range replaced {
		sections[id] = []byte(content)
	}
	return join(sections)
}

func withBody(body string) []byte {
	return raw(map[byte]string{codeSection: "\x01" + string(sized([]byte(body)))})
}

func TestRefusals(t *testing.T) {
	const huge = "\xff\xff\xff\xff\x0f"
	unchecked := func(fields string) []byte {
		return assemble(t, "(module "+fields+")", "--no-check", "--enable-threads", "--enable-tail-call")
	}
	for name, c := range map[string]struct {
		module []byte
		want   string
	}{
		"text":                  {[]byte("#!/bin/sh"), "not a WebAssembly module"},
		"cut off":               {raw(nil)[:20], "cut off"},
		"a section twice":       {append(raw(nil), 1, 1, 0), "out of order"},
		"no memory":             {unchecked(`(func)`), "no memory"},
		"sets the counter":      {unchecked(`(memory 1) (func (global.set 0 (i64.const 1)))`), "global"},
		"sets stop":             {unchecked(`(memory 1) (func (global.set 1 (i32.const 0)))`), "global"},
		"exports stop":          {unchecked(`(memory 1) (export "g" (global 1))`), "global"},
		"calls yield":           {unchecked(`(memory 1) (func (call 1))`), "function index"},
		"puts yield in a table": {unchecked(`(memory 1) (func) (table 1 funcref) (elem (i32.const 0) 1)`), "out of range"},
		"starts with yield":     {unchecked(`(memory 1) (func) (start 1)`), "start"},
		"refers to yield":       {withBody("\x00\xd2\x01\x1a\x0b"), "undeclared function"},
		"a reserved export":     {unchecked(`(memory 1) (func (export "registrar_meter_start"))`), "reserved"},
		"large tables":          {unchecked(`(memory 1) (table 600000 funcref) (table 600000 externref)`), "limit of 1048576 elements"},
		"shared memory":         {unchecked(`(memory 1 1 shared)`), "threads"},
		"tail calls":            {unchecked(`(memory 1) (func (return_call 0))`), "0x12 is not part of WebAssembly 2.0"},
		"a padded opcode":       {withBody("\x00\xfd\x8c\x00" + strings.Repeat("\x01", 16) + "\x0b"), "padded opcode"},
		"a typed reference":     {withBody("\x00\x02\x63\x00\x0b\x0b"), "type 0x63"},
		"many locals":           {withBody("\x01" + huge + "\x7f\x0b"), "too many locals"},
		"many locals in all":    {raw(map[byte]string{codeSection: "\x1e" + strings.Repeat("\x06\x01\xd0\x86\x03\x7f\x0b", 30)}), "too many locals"},
		"a false type length":   {raw(map[byte]string{typeSection: "\x01\x60" + huge}), "cut off"},
		"a false element count": {raw(map[byte]string{elementSection: "\x01\x01\x00" + huge}), "cut off"},
		"a false data count":    {raw(map[byte]string{dataSection: huge}), "cut off"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := admit(c.module)
			testenv.WantError(t, err, c.want)
		})
	}
}

func TestCustomSectionsAreDropped(t *testing.T) {
	named := append(raw(nil), "\x00\x0c\x04name\x01\x05\xff\xff\xff\xff\x0f"...)
	if !slices.Equal(metered(t, named), metered(t, raw(nil))) {
		t.Error("the name section changed the result")
	}
}

func TestTablesShareTheirLimit(t *testing.T) {
	instance := instantiate(t, metered(t, assemble(t, `(module (memory 1) (table $a 0 funcref) (table $b 0 5 funcref)
		(func (export "a") (param i32) (result i32) (table.grow $a (ref.null func) (local.get 0)))
		(func (export "b") (param i32) (result i32) (table.grow $b (ref.null func) (local.get 0))))`)), wazero.NewRuntimeConfig())
	for _, step := range []struct {
		table    string
		by, want int32
	}{{"a", 30_000_000, -1}, {"a", maxTableElements / 2, 0}, {"a", 1, -1}, {"b", 6, -1}, {"b", 5, 0}} {
		got, err := instance.ExportedFunction(step.table).Call(t.Context(), uint64(step.by))
		if err != nil || int32(got[0]) != step.want {
			t.Errorf("%+v: got %v, %v", step, got, err)
		}
	}
}

func TestFunctionReferencesCostTheHostNothing(t *testing.T) {
	instance := instantiate(t, metered(t, assemble(t, `(module (memory 1) (table 1 funcref) (elem declare func $seven)
		(func $seven (result i32) (i32.const 7))
		(func (export "run") (param $n i32) (result i32)
			(loop (table.set 0 (i32.const 0) (ref.func $seven)) (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
			(call_indirect (result i32) (i32.const 0))))`)), wazero.NewRuntimeConfig())
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := instance.ExportedFunction("run").Call(t.Context(), 1_000_000)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || got[0] != 7 || allocated > 1<<20 {
		t.Errorf("got %v, %v, with %d bytes allocated", got, err, allocated)
	}
}

func TestRecursionIsBoundedAndLeavesNoCount(t *testing.T) {
	instance := instantiate(t, metered(t, assemble(t, `(module (memory 1)
		(func $down (export "down") (param i32) (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1)))))))`)), wazero.NewRuntimeConfig())
	_, err := instance.ExportedFunction("down").Call(t.Context(), 50_000)
	if left := instance.ExportedGlobal(StackGlobal).Get(); err != nil || left != 0 {
		t.Errorf("50,000 levels: %v, and a count of %d", err, left)
	}
	_, err = instance.ExportedFunction("down").Call(t.Context(), 200_000)
	testenv.WantError(t, err, "unreachable")
}

// FuzzInstrument holds that no input crashes the loader, and that a valid module stays valid.
func FuzzInstrument(f *testing.F) {
	f.Add(raw(nil))
	f.Add(assemble(f, sampler))
	f.Add(generate(f, 1, 300))
	f.Fuzz(func(t *testing.T, module []byte) {
		if metered, err := admit(module); err == nil {
			testenv.Must(t, Validate(t.Context(), metered))
		}
	})
}
