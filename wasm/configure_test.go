package wasm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// configuring is the export for [module]. $length is that of the parameters.
func configuring(body string) string {
	return `(func (export "registrar_v1_configure") (param $at i32) (param $length i32) (result i64) ` + body + `)`
}

func TestConfigureFailsTheLoad(t *testing.T) {
	defer func(was time.Duration) { configureTime = was }(configureTime)
	for body, want := range map[string]string{
		`(i64.or (i64.const 0x40000000000) (i64.extend_i32_u (local.get $length)))`: "it refuses its parameters: no steps", // it echoes them
		`(i64.const 19)`:                        "must answer nothing, {} or",
		`(i64.const 5)`:                         "must answer nothing, {} or",
		`unreachable`:                           "registrar_v1_configure: wasm error: unreachable",
		`(loop (br 0)) unreachable`:             "registrar_v1_configure: it did not finish within 50ms",
		`(loop (call $log) (br 0)) unreachable`: "it logged more than the limit",
		`(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1)))) unreachable`: "of limits.plugin_memory",
	} {
		configureTime = ample
		if strings.Contains(want, "50ms") {
			configureTime = 50 * time.Millisecond
		}
		opts := Options{Name: "table", Path: module(t, "", configuring(body)), Params: map[string]any{"error": "no steps"}}
		opts.Timeout = time.Millisecond
		_, err := Load(t.Context(), opts)
		testenv.WantText(t, fmt.Sprint(err), `plugin "table"`, want)
	}
}

func TestEachInstanceIsConfiguredOnce(t *testing.T) {
	// A call traps unless its instance was configured once, and so does the service "bad".
	path := testenv.WAT(t, `(module (memory (export "memory") 2) (global $times (mut i32) (i32.const 0))
		(data (i32.const 0) "{\"add_tags\":[\"ok\"]}")
		(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 1024))
		`+configuring(`(global.set $times (i32.add (global.get $times) (i32.gt_u (local.get $length) (i32.const 5000)))) (i64.const 0)`)+`
		(func (export "registrar_v1_mutate") (param $at i32) (param $length i32) (result i64)
			(if (i32.ne (global.get $times) (i32.const 1)) (then unreachable))
			(if (i32.gt_u (local.get $length) (i32.const 5000)) (then unreachable))
			(if (i32.eq (i32.load8_u offset=18 (local.get $at)) (i32.const 0x62)) (then unreachable))
			(i64.const 19)))`)
	p := load(t, Options{Path: path, MaxInstances: 2, Params: map[string]any{"table": strings.Repeat("x", 5000)}})
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			if _, err := mutate(p, "bad", ample); err == nil {
				t.Error("no trap")
			}
			wantOK(t, p, "good")
			wantOK(t, p, "good")
		})
	}
	calls.Wait()
	if other := load(t, Options{Path: path}).Hook(); other.Digest == p.Hook().Digest || len(p.Hook().Params) < 5000 {
		t.Error("the hook does not cover the parameters")
	}
}

func TestAChainMakesAnInstanceBeforeTheTimeoutStarts(t *testing.T) {
	p := load(t, Options{Path: module(t, "unreachable", configuring(`(i64.const 0)`)), Settings: hooks.Settings{Timeout: ample}})
	if _, err := mutate(p, "bad", ample); err == nil || len(p.pool.idle) > 0 {
		t.Fatalf("the first instance is still there: %v", err)
	}
	hook, prepared := p.Hook(), 0
	hook.Prepare = func(ctx context.Context) (context.Context, func(), error) {
		if _, isTimed := ctx.Deadline(); isTimed {
			t.Error("the timeout has started")
		}
		ctx, release, err := p.Hook().Prepare(ctx)
		if ctx.Value(reservationKey{p.pool}).(*reservation).inst.Load().module != nil {
			prepared++
		}
		return ctx, release, err
	}
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{hook}})
	testenv.Must(t, err)
	decision := chain.Admit(t.Context(), model.Request{Service: model.Service{Name: "good"}})
	if !slices.Equal(decision.Service.Tags, []string{"ok"}) || prepared == 0 || len(p.pool.idle) != 1 || len(p.pool.slots) > 0 {
		t.Errorf("got %+v after %d preparations, with %d idle instances", decision, prepared, len(p.pool.idle))
	}
}

func TestWithoutTheExportEachCallCarriesTheParameters(t *testing.T) {
	// It answers with the value of "params", the last member of the input.
	const params = `{"add_tags":["ok"]}`
	p := load(t, Options{Params: map[string]any{"add_tags": []string{"ok"}}, Path: testenv.WAT(t, fmt.Sprintf(`(module (memory (export "memory") 1)
		(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 0))
		(func (export "registrar_v1_mutate") (param i32) (param $length i32) (result i64)
			(i64.or (i64.shl (i64.extend_i32_u (i32.sub (local.get $length) (i32.const %d))) (i64.const 32)) (i64.const %d))))`, len(params)+1, len(params)))})
	wantOK(t, p, "web")
	wantOK(t, p, "web")
}

func TestALaterInstanceThatFailsToConfigureLeavesNoTrace(t *testing.T) {
	// It takes {}, hangs on parameters of one byte, and refuses any others.
	p := load(t, Options{MaxInstances: 2, Path: module(t, "unreachable", configuring(`
		(loop (br_if 0 (i32.eq (local.get $length) (i32.const 1))))
		(i64.or (i64.const 0x40000000000) (i64.extend_i32_u (local.get $length)))`))})
	if _, err := mutate(p, "bad", ample); err == nil {
		t.Fatal("the first instance is still there")
	}
	ended, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	p.pool.params = []byte("1")
	_, _, err := p.Hook().Prepare(ended)
	testenv.WantError(t, err, "context canceled")

	p.pool.params = []byte(`{"error":"not now"}`)
	for range 3 { // more than there are slots
		_, _, err = p.Hook().Prepare(t.Context())
		testenv.WantError(t, err, "not now")
		_, err = mutate(p, "good", ample)
		testenv.WantError(t, err, "not now")
	}
	p.pool.params = []byte("{}")
	wantOK(t, p, "good")
	if len(p.pool.slots) > 0 || len(p.pool.idle) != 1 {
		t.Errorf("%d slots are taken, and %d instances idle", len(p.pool.slots), len(p.pool.idle))
	}
}

func TestAGoPluginThatDoesNotAskForSetupOwnsItsParameters(t *testing.T) {
	p := load(t, Options{Path: testenv.GoPlugin(t, "wasm/testdata/scribbler"), Params: map[string]any{"tag": "ok"}})
	wantOK(t, p, "web")
	wantOK(t, p, "web")
	if p.Info().Configures {
		t.Error("it has an export that an older host refuses")
	}
}
