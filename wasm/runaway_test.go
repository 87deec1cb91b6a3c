package wasm

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	deadline = 50 * time.Millisecond
	timedOut = "deadline exceeded"
	growAll  = `(drop (memory.grow (i32.sub (i32.const 1024) (memory.size))))`
)

type runaway struct{ name, code, more, want string }

var runaways = []runaway{
	{"loop", `(loop (br 0))`, "", timedOut},
	{"loop by br_table", `(loop (block (br_table 1 0 (i32.const 0))))`, "", timedOut},
	{"wide recursion", `(call $wide (i32.const 60))`, `(func $wide (param i32) (if (local.get 0) (then
		(call $wide (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))) (call $wide (local.get 0)))))`, timedOut},
	{"deep recursion", `(call $deep)`, `(func $deep (call $deep))`, "stack overflow"},
	{"work on the way back", `(loop (call $back (i32.const 1500)) (br 0))`, `(func $back (param i32)
		(if (local.get 0) (then (call $back (i32.sub (local.get 0) (i32.const 1)))))` +
		strings.Repeat(`(f64.store (i32.const 512) (f64.sqrt (f64.load (i32.const 512))))`, 600) + `)`, timedOut},
	{"memory.fill", growAll + `(loop (memory.fill (i32.const 0) (i32.const 1) (i32.const 0x4000000)) (br 0))`, "", timedOut},
	{"memory.copy", growAll + `(loop (memory.copy (i32.const 0) (i32.const 1) (i32.const 0x3ffffff)) (br 0))`, "", timedOut},
	{"touching every page", growAll + `(loop (global.set $at (i32.and (i32.add (global.get $at) (i32.const 4096)) (i32.const 0x3ffffff)))
		(i32.store (global.get $at) (i32.const 1)) (br 0))`, `(global $at (mut i32) (i32.const 0))`, timedOut},
	{"table.fill", `(drop (table.grow 0 (ref.null func) (i32.const 1000000)))
		(loop (table.fill 0 (i32.const 0) (ref.null func) (i32.const 1000000)) (br 0))`, "", timedOut},
	{"memory growth", `(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1)))) unreachable`, "", "67108864 of the 67108864 bytes of limits.plugin_memory"},
	{"table growth", `(loop (br_if 0 (i32.ne (table.grow 0 (ref.null func) (i32.const 100000)) (i32.const -1)))) unreachable`, "", "unreachable"},
	{"trap", `(call $log) (drop (i32.load (i32.const -1)))`, "", `out of bounds memory access (it wrote: {"add_tags"`},
	{"exit", `(call $exit (i32.const 0))`, "", "exit_code(0)"},
	{"sleep", `(call $sleep (i64.const 3600000000000))`, "", timedOut},
	{"log flood", `(loop (call $log) (br 0))`, "", "logged more than the limit"},
	{"host calls", `(loop (drop (call $random (i32.const 0) (i32.const 65536))) (br 0))`, "", timedOut},
	{"a long poll", growAll + `(drop (call $poll (i32.const 0) (i32.const 0) (i32.const 1300000) (i32.const 0)))`, "", "poll_oneoff with a length of 1300000"},
}

var badAnswers = []runaway{
	{"huge answer", growAll + `(return (i64.const 20000000))`, "", "the answer is 20000000 bytes; the limit"},
	{"answer out of range", `(return (i64.const 0xfffffff000000020))`, "", "outside its memory"},
	{"answer cut off", `(return (i64.const 18))`, "", "not JSON"},
	{"answer of the other phase", `(return (i64.const 0x400000000b))`, `(data (i32.const 64) "{\"deny\":[]}")`, "other phase"},
}

var goRunaways = map[string]string{
	"loop": timedOut, "fib": timedOut, "sleep": timedOut, "recursion": "stack overflow",
	"memory": "fatal error: out of memory", "deadlock": "deadlock", "flood": "logged more than the limit",
	"panic": "(it wrote: panic: boom)", "exit": "exit_code(0)", "error": "it reported: no such team",
}

func wantFailure(t *testing.T, p *Plugin, service, want string) {
	t.Helper()
	timeout := ample
	if want == timedOut {
		timeout = deadline
	}
	_, err := mutate(p, service, timeout)
	testenv.WantError(t, err, want)
}

func TestRunawayCalls(t *testing.T) {
	for _, r := range append(runaways, badAnswers...) {
		t.Run(r.name, func(t *testing.T) {
			p := load(t, Options{Path: module(t, r.code, r.more), MaxInstances: 1})
			for range 2 {
				wantFailure(t, p, "bad", r.want)
				wantOK(t, p, "good")
			}
		})
	}
}

func TestRunawayStartUps(t *testing.T) {
	for how, start := range map[string]string{
		"start":       `(func $start (drop (call $bad))) (start $start)`,
		"_initialize": `(func (export "_initialize") (drop (call $bad)))`,
	} {
		for _, r := range runaways {
			t.Run(how+"/"+r.name, func(t *testing.T) {
				p := load(t, Options{Path: module(t, r.code, r.more+start), MaxInstances: 1})
				wantFailure(t, p, "good", r.want)
				wantFailure(t, p, "good", r.want) // the slot is free again
			})
		}
	}
	t.Run("data out of range", func(t *testing.T) {
		wantFailure(t, load(t, Options{Path: module(t, "", `(data (i32.const 0x7000000) "x")`)}), "good", "could not be instantiated")
	})
}

func TestGoGuest(t *testing.T) {
	var log bytes.Buffer
	p := load(t, Options{Path: testenv.GoPlugin(t, "wasm/testdata/rogue"), Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
	wantOK(t, p, "snoop")
	for name, want := range goRunaways {
		t.Run(name, func(t *testing.T) {
			log.Reset()
			wantFailure(t, p, name, want)
			wantOK(t, p, "good")
			if lines := strings.Count(log.String(), "\n"); lines > maxLogLines+1 {
				t.Errorf("it logged %d lines", lines)
			}
		})
	}
	t.Run("output is logged without secrets", func(t *testing.T) {
		check := model.Check{HTTP: "http://web/", Header: map[string][]string{"Authorization": {"Bearer hunter2"}}}
		_, err := p.Hook().Mutator.Mutate(t.Context(), hooks.NewInput(model.Request{Service: model.Service{Name: "print", Checks: []model.Check{check}}}))
		testenv.Must(t, err)
		testenv.WantText(t, log.String(), `plugin=rogue id=print line="sees <redacted>"`)
	})
}
