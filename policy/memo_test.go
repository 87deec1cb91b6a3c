package policy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// ways are policies that each reach the input in another way, with the fields that must be found.
var ways = []struct{ rules, fields string }{
	{`deny contains input.service.name`, "[input.service.name]"},
	{`deny contains "x" if not input.service.meta.team`, "[input.service.meta.team]"},
	{`deny contains "x" if input.service.meta[input.service.name]`, "[input.service.meta input.service.name]"},
	{`deny contains input.service.tags[0]`, "[input.service.tags]"},
	{`import input.service as s
		deny contains s.address`, "[input.service.address]"},
	{`deny contains s.address if s := input.service`, "[input.service]"},
	{`deny contains object.get(input, ["service", "name"], "")`, "[input]"},
	{`deny contains input[key].name if some key in ["service", "node"]`, "[input]"},
	{`deny contains $"{input.service.port} {input.caller.uid}"`, "[input.caller.uid input.service.port]"},
	{`deny contains "x" if every tag in input.service.tags { tag != input.node.name }`, "[input.node.name input.service.tags]"},
	{`deny contains concat("", [tag | some tag in input.previous.tags])`, "[input.previous.tags]"},
	{`set.meta[input.service.name] := input.node.name`, "[input.node.name input.service.name]"},
	{`deny contains f(1)
		f(x) := input.service.name if x == input.service.port else := input.node.name`, "[input.node.name input.service.name input.service.port]"},
	{`deny contains json.marshal(data.registrar.lib.more)`, "[input.node.name input.service.address]"},
	{`deny contains data.registrar.lib.more[input.service.name]`, "[input.node.name input.service.address input.service.name]"},
	{`deny contains input.service.name if input.params.on`, "[input.service.name]"},
	{`deny contains input.service.name if input.params.off`, "[]"},
	{`deny contains input.service.name if not input.params.off`, "[input.service.name]"},
	{`deny contains input.service.meta[key] if some key in input.params.none`, "[]"},
	{`deny contains text
		text := input.service.name if input.params.off else := input.node.name`, "[input.node.name]"},
	{`deny contains text if input.params.on
		default text := "none"
		text := input.service.name if input.params.off`, "[]"},
	{`deny contains input.service.name if { input.params.off == is_web }
		default is_web := false
		is_web if input.service.port == 1`, "[input.service.name input.service.port]"},
	{`deny contains x if x := text with input.params.off as true
		text := input.service.name if input.params.off`, "[input]"},
	{`deny contains "x" if { 1 / input.service.port > 0; input.params.off }`, "[input.service.port]"},
	{`deny contains key if facts[key].bad
		facts[key].bad := false if some key in ["a"]
		facts[key].share := 1 / input.service.port if some key in ["a"]`, "[input.service.port]"},
	{`deny contains n if { some n in ["a", "b"]; data.registrar.a[n] }
		a if input.service.port == 1
		b if input.node.name == "a"`, "[input.node.name input.service.port]"},
	{`set.checks[input.service.name].ttl := "1s"`, "[input.service.name]"},
	{`deny contains "x" if facts[_][_].bad
		facts[input.node.name][count([1 | input.service.tags[_]])].bad := true`, "[input.node.name input.service.tags]"},
	{`deny contains "x" if facts.a.bad
		facts[key].bad := input.service.name == key if some key in ["a"]
		facts[key].share := 1 / input.service.port if some key in ["a"]`, "[input.service.name]"},
}

func loadWay(t *testing.T, rules string) hooks.Hook {
	t.Helper()
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "a.rego"), "package registrar.a\n"+rules+"\n"+`defaults := {"on": true, "off": false, "none": []}`)
	testenv.WriteFile(t, filepath.Join(dir, "more.rego"), "package registrar.lib.more\na := input.service.address\nb := input.node.name")
	all, err := Load(t.Context(), Options{Paths: []string{dir}})
	testenv.Must(t, err)
	return all[0]
}

func phasesOf(h hooks.Hook) (phases []*phase) {
	if h.Mutator != nil {
		phases = append(phases, h.Mutator.(*phase))
	}
	switch v := h.Validator.(type) {
	case *phase:
		phases = append(phases, v)
	case strictValidator:
		phases = append(phases, v.rest, v.firm, v.unwaivable)
	}
	return slices.DeleteFunc(phases, func(ph *phase) bool { return ph == nil })
}

func pick[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// randomRequest draws from few values, so that requests often agree in some fields and differ in others.
func randomRequest(r *rand.Rand) model.Request {
	service := func() model.Service {
		return model.Service{
			Name: pick(r, "a", "b", "Web_1", "team"), Address: pick(r, "", "10.0.0.1", "127.0.0.1", "192.168.0.1"), Port: r.IntN(3),
			Tags: pick(r, nil, []string{"a", "b"}, []string{"ab"}, []string{"Debug", "urlprefix-/x"}, []string{"<\"\\\xff\u2028é"}),
			Meta: pick(r, nil, map[string]string{"team": ""}, map[string]string{"team": "a", "b": "c"}, map[string]string{"\xfe": "1", "\xff": "2"}),
			Checks: pick(r, nil, []model.Check{{TTL: "1s"}}, []model.Check{{HTTP: "http://10.0.0.1/", Interval: "1s", TLSSkipVerify: true}},
				[]model.Check{{UDP: "10.0.0.2:1", Interval: "9s"}}),
		}
	}
	return model.Request{
		Service: service(), Previous: pick(r, nil, new(service())), Caller: pick(r, nil, &model.Caller{}, &model.Caller{UID: new(1)}),
		Source:      model.RequestSource{Name: pick(r, "a", "b"), Attributes: pick(r, nil, map[string]any{"x": []any{nil, true, -1.5e30, []any{}, map[string]any{}}})},
		Environment: model.Environment{Node: model.Node{Name: pick(r, "a", "b")}, ConsulVersion: pick(r, "", "0.7.1", "1.7.3")},
	}
}

// wantAnswersAsAfresh compares each answer with that of the same phase with an empty memo.
func wantAnswersAsAfresh(t *testing.T, h hooks.Hook) {
	t.Helper()
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		in := hooks.NewInput(randomRequest(r))
		for _, ph := range phasesOf(h) {
			fresh := *ph
			fresh.memo = newMemo(memoFields{})
			got, gotErr := ph.answer(t.Context(), in)
			want, wantErr := fresh.answer(t.Context(), in)
			if !reflect.DeepEqual(got, want) || fmt.Sprint(gotErr) != fmt.Sprint(wantErr) {
				t.Fatalf("%s says %+v, %v of %+v, and afresh %+v, %v", h.Name, got, gotErr, in.Request, want, wantErr)
			}
		}
	}
}

func TestTheMemoKnowsEveryWayToReadTheInput(t *testing.T) {
	for i, way := range ways {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			h := loadWay(t, way.rules)
			fields := slices.SortedFunc(slices.Values(phasesOf(h)[0].memo.fields.all), func(a, b ast.Ref) int { return a.Compare(b) })
			if got := fmt.Sprint(fields); got != way.fields {
				t.Errorf("%s\nreads %s, not %s", way.rules, got, way.fields)
			}
			wantAnswersAsAfresh(t, h)
		})
	}
}

func TestTheLibraryAnswersAsAfresh(t *testing.T) {
	type object = map[string]any
	for _, policies := range []map[string]Config{
		{"naming": {}, "tags": {}, "meta": {}, "addresses": {}, "checks": {}, "routes": {}},
		{
			"naming":    {Params: object{"rewrite": true, "prefix": "a"}},
			"tags":      {Params: object{"lowercase": true, "forbidden": []any{"debug*"}, "remove": []any{"b"}, "from_meta": object{"team": "team-"}}},
			"meta":      {Params: object{"required": []any{"team"}, "defaults": object{"b": "d"}}},
			"addresses": {Params: object{"allowed_cidrs": []any{"10.0.0.0/8"}, "rewrite": object{"10.0.0.1": "10.0.0.9"}, "move_checks": true}},
			"checks":    {Params: object{"add_default": "tcp", "deregister_after": "1h", "min_interval": "5s", "own_address": true, "action": "reject"}},
			"ownership": {Params: object{"teams": object{"a": object{"names": []any{"a*"}, "sources": []any{"a"}, "uids": []any{1}}}}},
		},
	} {
		all, err := Load(t.Context(), Options{Policies: policies})
		testenv.Must(t, err)
		for _, h := range all {
			wantAnswersAsAfresh(t, h)
		}
	}
}

func TestTheMemoHidesNoPrintAndNoTimeout(t *testing.T) {
	h := loadWay(t, `deny contains "x" if print("here")`)
	in := hooks.NewInput(model.Request{})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{ended, t.Context(), ended, t.Context()} {
		if v, err := h.Validator.Validate(ctx, in); (err == nil) != (ctx.Err() == nil) || err == nil && len(v.Deny) != 1 {
			t.Fatalf("the answer is %v, %v", v, err)
		}
	}
	printed := 0
	in.Print = func(string) { printed++ }
	if _, err := h.Validator.Validate(t.Context(), in); err != nil || printed != 1 {
		t.Errorf("it printed %d lines: %v", printed, err)
	}
}

func TestTheMemoIsBounded(t *testing.T) {
	m := newMemo(memoFields{})
	for i := range 1 << 16 {
		m.put(memoKey{byte(i), byte(i >> 8)}, answer{})
	}
	m.put(memoKey{2: 1}, answer{bytes: memoAnswerBytes + 1})
	if m.answers.Contains(memoKey{2: 1}) || m.answers.Len() != memoAnswers {
		t.Errorf("it has %d answers", m.answers.Len())
	}
}

func TestTheInputIsConvertedAsOPAWould(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		in := hooks.NewInput(randomRequest(r))
		data, err := in.JSON(nil)
		testenv.Must(t, err)
		var want any
		testenv.Must(t, util.UnmarshalJSON(data, &want))
		shared, err := convertInput(in)
		testenv.Must(t, err)
		input := shared.with(ast.ObjectTerm())
		if got, _ := ast.JSON(input); !reflect.DeepEqual(got, want) || input.Compare(ast.MustInterfaceToValue(want)) != 0 {
			t.Fatalf("%s became %v", data, input)
		}
	}
}
