package wasm

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ample is a timeout that no call should reach.
const ample = time.Minute

// module returns a plugin that adds the tag "ok". For a service whose name starts
// with a letter other than "g", for good, it runs bad first. more holds other fields.
func module(t testing.TB, bad, more string) string {
	t.Helper()
	return testenv.WAT(t, fmt.Sprintf(`(module
		(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
		(import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
		(import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
		(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
		(memory (export "memory") 2) (table 0 funcref)
		(data (i32.const 0) "{\"add_tags\":[\"ok\"]}")
		(func $sleep (param i64) (i64.store (i32.const 280) (local.get 0))
			(drop (call $poll (i32.const 256) (i32.const 320) (i32.const 1) (i32.const 360))))
		(func $log (i64.store (i32.const 200) (i64.const 0x1300000000))
			(drop (call $write (i32.const 2) (i32.const 200) (i32.const 1) (i32.const 208))))
		(func $bad (result i64) %s (i64.const 19))
		(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 1024))
		(func (export "registrar_v1_mutate") (param $at i32) (param i32) (result i64)
			(if (result i64) (i32.eq (i32.load8_u offset=18 (local.get $at)) (i32.const 0x67)) (then (i64.const 19)) (else (call $bad))))
		%s)`, bad, more))
}

func load(t testing.TB, opts Options) *Plugin {
	t.Helper()
	p, err := Load(t.Context(), opts)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, p.Close()) })
	return p
}

func mutate(p *Plugin, name string, timeout time.Duration) (hooks.Mutation, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return p.Hook().Mutator.Mutate(ctx, hooks.NewInput(model.Request{Service: model.Service{Name: name}}))
}

func wantOK(t testing.TB, p *Plugin, name string) {
	t.Helper()
	if edit, err := mutate(p, name, ample); err != nil || !slices.Equal(edit.AddTags, []string{"ok"}) {
		t.Errorf("%s: got %+v, %v", name, edit, err)
	}
}
