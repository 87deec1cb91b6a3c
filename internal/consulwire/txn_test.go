package consulwire

import (
	"strings"
	"testing"
)

func TestTheLimitOfOperationsGoesByVersion(t *testing.T) {
	for version, want := range map[string]int{"1.7.3": 64, "1.13.9": 64, "1.14.0": 128, "2.0.1": 128, "": 128} {
		if got := MaxOperations(version); got != want {
			t.Errorf("%q: got %d, want %d", version, got, want)
		}
	}
}

func TestOnlyKVAndSessionsAreHarmless(t *testing.T) {
	long := `[{"KV":{"Value":"` + strings.Repeat("A", 99) + `"}},` + strings.Repeat(" ", 99)
	for body, want := range map[string]bool{
		long + `{"KV":{}}]`:    true,
		long + `{"Check":{}}]`: false,
		long + `{"KV":{"Key":"\""}},{"Check":{"Name":"\""}}]`: false,
		`[]`: true,
		`[{"kv":{"Key":"Service"},"Service": null },{"Session":{}}]`: true,
		`[{"KV":{}},{"\u0053ervice":{}}]`:                            false,
		`[{"Service":{},"service":null}]`:                            false,
		`[{"Future":{}}]`:                                            false,
		`[{"KV":{}}`:                                                 false,
		`{"KV":{}}`:                                                  false,
	} {
		if _, got := SurveyTransaction([]byte(body)); got != want {
			t.Errorf("%s: got %t", body, got)
		}
	}
}
