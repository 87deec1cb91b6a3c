package consulwire

import (
	"encoding/json"
	"testing"
)

// FuzzCatalogWrite holds what goes to the agent to the steps that were judged.
func FuzzCatalogWrite(f *testing.F) {
	f.Add(`{"Node": "n", "Address": "192.0.2.1", "NodeMeta": {"a": "b"}, "Service": {"ID": "db", "Service": "db", "Port": 1, "Tags": ["t"]},
		"Check": {"CheckID": "c", "ServiceID": "db", "Definition": {"TCP": "h:1", "Interval": "1s"}}, "Checks": [{"Name": "d"}]}`)
	f.Add(`[{"KV": {"Verb": "set", "Key": "k"}}, {"Node": {"Verb": "set", "Node": {"Node": "n"}}},
		{"Service": {"Verb": "cas", "Node": "n", "Service": {"ID": "db", "Service": "db"}}},
		{"Check": {"Verb": "delete", "Check": {"Node": "n", "CheckID": "c"}}}]`)
	f.Add(`[{"Session": {"Verb": "delete"}, "Service": null}]`)
	decode := func(text []byte) (*CatalogWrite, error) {
		body, err := ParseBody(text, 64)
		if err != nil {
			return nil, err
		} else if _, isList := body.Tree().([]any); isList {
			return DecodeTransaction(body, Place{})
		}
		return DecodeCatalogRegistration(body, Place{})
	}
	describe := func(w *CatalogWrite) string {
		text, _ := json.Marshal(w.Steps) // they were JSON
		return string(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if step, err := DecodeCatalogDeregistration([]byte(text), Place{}); err == nil && !step.Deletes() {
			t.Errorf("a deregistration is the step %+v", step)
		}
		_, isHarmless := SurveyTransaction([]byte(text))
		w, err := decode([]byte(text))
		if err != nil {
			return
		} else if isHarmless && len(w.Steps) > 0 {
			t.Errorf("it would pass unjudged, with the steps %s", describe(w))
		}
		encoded, err := w.Encode()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := decode(encoded); err != nil {
			t.Errorf("%s is sent: %v", encoded, err)
		} else if describe(again) != describe(w) {
			t.Errorf("%s is judged, and %s is sent", describe(w), describe(again))
		}
	})
}
