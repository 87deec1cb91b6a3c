package guest

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// fill sets every field below v, each string and number to a value of its own.
func fill(v reflect.Value, n *int) {
	switch *n++; v.Kind() {
	case reflect.String:
		v.SetString(strings.Repeat("é", *n))
	case reflect.Int:
		v.SetInt(int64(*n))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Interface:
		v.Set(reflect.ValueOf([]any{1.5, "x", nil, true, map[string]any{}}))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), n)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), n)
	case reflect.Map:
		item := reflect.New(v.Type().Elem()).Elem()
		fill(item, n)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("key"), item)
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, n)
		}
	}
}

func wantRoundTrip(t *testing.T, want Input) {
	t.Helper()
	data, err := json.MarshalIndent(want, "", "\t")
	testenv.Must(t, err)
	got, err := ParseInput(data)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestEveryFieldIsRead(t *testing.T) {
	var in Input
	fill(reflect.ValueOf(&in).Elem(), new(int))
	wantRoundTrip(t, in)
	wantRoundTrip(t, Input{})
}

func TestCallsGetWhatConfigureWasGiven(t *testing.T) {
	defer func() { params = nil }()
	if refusal := TakeParams([]byte(`{"tag": "a"}`), func(Values) error { return nil }); len(refusal) > 0 {
		t.Errorf("got %s", refusal)
	}
	tag := func(in Input) (Mutation, error) { return Mutation{AddTags: []string{in.Params.String("tag")}}, nil }
	testenv.WantText(t, string(answer(nil, []byte(`{"params": {}}`), tag)), `"add_tags":["a"]`)

	refuse := func(v Values) error { return errors.New("no " + v.String("tag")) }
	testenv.WantText(t, string(TakeParams([]byte(`{"tag": "b"}`), refuse)), `{"error":"no b"}`)
}

// FuzzParseInput holds the codec to encoding/json, in both directions.
func FuzzParseInput(f *testing.F) {
	for _, seed := range []string{testenv.PluginInput, `"\ud83d\ude00 \ud83d \ude00\ud83d\u0041 \/\b\u0000"`, `[-0.5e-7, 1E21, {"":null}]`, `{"service":{"port":"x`, `"\u12`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ParseInput(data) // must end, whatever it gets
		var in Input
		if json.Unmarshal(data, &in) == nil {
			wantRoundTrip(t, in)
		}

		var want, again any
		if !utf8.Valid(data) || json.Unmarshal(data, &want) != nil {
			return
		}
		in, err := ParseInput([]byte(`{"new":` + string(data) + `,"params":{"x":` + string(data) + `}}`))
		if diff := cmp.Diff(want, in.Params["x"]); err != nil || diff != "" {
			t.Errorf("decoding: %v\n%s", err, diff)
		}
		var e encoder
		e.value(want)
		if err := errors.Join(e.err, json.Unmarshal(e.out, &again)); err != nil || !cmp.Equal(want, again) {
			t.Errorf("encoding gave %s: %v", e.out, err)
		}
	})
}

func respond[T interface{ encode(*encoder) }](input string, result T, err error) string {
	return string(answer(nil, []byte(input), func(Input) (T, error) { return result, err }))
}

func TestAnswers(t *testing.T) {
	set := func(value any) string { return respond("{}", Mutation{Set: Patch{"k": value}}, nil) }
	for _, c := range []struct{ got, want string }{
		{respond("{}", Mutation{}, nil), ""},
		{respond("{}", Validation{}, nil), ""},
		{respond("{}", Mutation{RemoveTags: []string{"a"}, AddTags: []string{"b", "\"\n"}}, nil), `{"set":{},"remove_tags":["a"],"add_tags":["b","\"\n"]}`},
		{respond("{}", Validation{Deny: []string{"d"}, Warn: []string{"w"}, RejectChecks: []Rejection{{"c", "r"}}}, nil),
			`{"deny":["d"],"warn":["w"],"reject_checks":[{"id":"c","reason":"r"}]}`},
		{set([]any{nil, 1, int64(2), []Patch{{"a": Values{}}}, map[string][]string{"h": {"v"}}}),
			`{"set":{"k":[null,1,2,[{"a":{}}],{"h":["v"]}]},"remove_tags":[],"add_tags":[]}`},
		{set(math.NaN()), `{"error":"a patch holds a number that JSON cannot express"}`},
		{set(Weights{}), `{"error":"a patch holds a value of a type that guest.Patch does not list"}`},
		{respond("{}", Mutation{AddTags: []string{"a"}}, errors.New("no")), `{"error":"no"}`},
		{respond("{} x", Mutation{}, nil), `{"error":"the input is not what the ABI promises: expected the end at byte 3"}`},
	} {
		var got, want any
		if c.got != c.want && (json.Unmarshal([]byte(c.got), &got) != nil || json.Unmarshal([]byte(c.want), &want) != nil || !cmp.Equal(got, want)) {
			t.Errorf("got %s; want %s", c.got, c.want)
		}
	}
	testenv.WantText(t, string(answer(nil, nil, mutator)), "from init, not from main")
}

func TestValues(t *testing.T) {
	parsed, err := ParseInput([]byte(`{"params":{"s":"x","b":true,"n":2.5,"l":["a",1],"o":{"s":"y"}}}`))
	testenv.Must(t, err)
	for _, v := range []Values{parsed.Params, {"s": "x", "b": true, "n": 2, "l": []string{"a"}, "o": Values{"s": "y"}}} {
		got := []any{v.String("s"), v.Bool("b"), v.Int("n"), v.Strings("l"), v.Object("o").String("s"), v.Object("s").Int("none")}
		if diff := cmp.Diff([]any{"x", true, 2, []string{"a"}, "y", 0}, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestProbeResultsAsTheHostSendsThem(t *testing.T) {
	sent, err := json.Marshal(map[string]model.ProbeResults{"probes": {
		"lag":  {Code: 200, Output: `{"s": 0.5, "t": "0"}`, JSON: json.RawMessage(`{"s":0.5,"t":"0"}`)},
		"role": {Output: "master\r\n"},
		"gone": {Error: "connection refused"},
	}})
	testenv.Must(t, err)
	in, err := ParseInput(sent)
	want := map[string]ProbeResult{
		"lag":  {Code: 200, Output: `{"s": 0.5, "t": "0"}`, JSON: map[string]any{"s": 0.5, "t": "0"}},
		"role": {Output: "master\r\n"},
		"gone": {Error: "connection refused"},
	}
	if diff := cmp.Diff(want, in.Probes); err != nil || diff != "" {
		t.Fatalf("%v\n%s", err, diff)
	}
	if n, ok := in.Probes["lag"].Object().Number("s"); n != 0.5 || !ok {
		t.Errorf("the number is %v, %t", n, ok)
	}
	for name := range want {
		if _, ok := in.Probes[name].Object().Number("t"); ok {
			t.Errorf("%s has a number", name)
		}
	}
}
