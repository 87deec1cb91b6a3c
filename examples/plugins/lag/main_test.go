package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/wasm/guest"
)

const params = `{"probe": "lag", "steps": [{"below": 1, "weight": 100}, {"below": 10, "weight": 10}]}`

// weights returns what the plugin sets, or its error.
func weights(t *testing.T, service, probes, params string) string {
	t.Helper()
	in, err := guest.ParseInput(fmt.Appendf(nil, `{"service": %s, "probes": %s, "params": %s}`, service, probes, params))
	if err != nil {
		t.Fatal(err)
	}
	if err := configure(in.Params); err != nil {
		return err.Error()
	}
	edit, err := weigh(in)
	if err != nil {
		return err.Error()
	}
	if set, ok := edit.Set["weights"].(guest.Patch); ok {
		return fmt.Sprint(set["passing"], "/", set["warning"])
	}
	return "none"
}

func TestABareNumber(t *testing.T) {
	for result, want := range map[string]string{
		`{"code": 0, "json": 0}`:       "100/1",
		`{"code": 200, "json": 0.999}`: "100/1",
		`{"code": 0, "json": 1}`:       "10/1",
		`{"code": 0, "json": 1e300}`:   "1/1",
		`{"code": 0, "json": -1}`:      "1/1",
		`{"code": 0, "json": "0"}`:     "1/1",
		`{"code": 0, "output": "\n"}`:  "1/1",
		`{"code": 2, "json": 0}`:       "1/1",
		`{"code": 503, "json": 0}`:     "1/1",
		`{"error": "no answer"}`:       "1/1",
	} {
		if got := weights(t, `{}`, `{"lag": `+result+`}`, params); got != want {
			t.Errorf("%s: got %s; want %s", result, got, want)
		}
	}
}

func TestNoResultChangesNothing(t *testing.T) {
	if got := weights(t, `{}`, `{"other": {"code": 0, "json": 0}}`, params); got != "none" {
		t.Errorf("got %s", got)
	}
}

func TestAWarningNeverWeighsMore(t *testing.T) {
	for warning, want := range map[string]string{"0": "10/0", "5": "10/5", "50": "10/10"} {
		if got := weights(t, `{"weights": {"passing": 70, "warning": `+warning+`}}`, `{"lag": {"code": 0, "json": 2}}`, params); got != want {
			t.Errorf("%s: got %s; want %s", warning, got, want)
		}
	}
}

func TestWrongParameters(t *testing.T) {
	for params, want := range map[string]string{
		`{"steps": [{"below": 1, "weight": 1}]}`: "params.probe",
		`{"steps": {"1": 100}}`:                  "must be a list",
		`{"steps": [1]}`:                         "each below",
		`{"steps": [{"below": 2, "weight": 1}, {"below": 1, "weight": 2}]}`: "each below",
		`{"steps": [{"below": 1, "weight": 0}]}`:                            "each weight",
		`{"steps": [{"below": 1, "weight": 1.5}]}`:                          "each weight",
		`{"steps": [{"below": 1, "weight": 65536}]}`:                        "each weight",
	} {
		if got := weights(t, `{}`, `{}`, params); !strings.Contains(got, want) {
			t.Errorf("%s: got %s; want %s", params, got, want)
		}
	}
}
