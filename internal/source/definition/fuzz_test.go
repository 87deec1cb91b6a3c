package definition

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// FuzzParse wants a place for every problem, and every service that was read to
// read the same from its own JSON.
func FuzzParse(f *testing.F) {
	for _, text := range samples {
		for _, content := range encodings(f, text) {
			f.Add([]byte(content))
		}
	}
	f.Add([]byte(`service { name = "a" connect { sidecar_service { proxy { config { a "b" { c = [1.5, true] } } } } } } check { id = "x" service_id = "a" }`))
	f.Add([]byte(`[{"Name": "a", "Weights": {"Passing": 2}, "Check": {"TTL": 1000, "Header": {"A": ["b"]}}}]`))
	f.Fuzz(func(t *testing.T, content []byte) {
		snapshot := Join(Parse("f", content, Limits{}))
		for _, p := range snapshot.Problems {
			if p.Origin != "f" || p.Line < 1 || p.Message == "" {
				t.Errorf("a problem without place or cause: %+v", p)
			}
		}
		for _, entry := range snapshot.Entries {
			first, err := json.Marshal(entry.Service)
			if err != nil {
				t.Fatal(err)
			}
			again := Parse("f", first, Limits{Nesting: 200})
			if len(again.Entries) != 1 {
				t.Fatalf("%s: %v", first, again.Problems)
			}
			second, _ := json.Marshal(again.Entries[0].Service)
			if diff := cmp.Diff(string(first), string(second)); diff != "" {
				t.Error(diff)
			}
		}
	})
}
