package policy

import (
	"strings"
	"testing"
)

func FuzzData(f *testing.F) {
	f.Add("a: [1, {b: c}]\n---\nd: &x 1\ne: *x\n")
	f.Add(`{"a": {"b": 1, "b": [2]}}`)
	f.Fuzz(func(t *testing.T, content string) {
		for _, name := range []string{"data.json", "data.yaml"} {
			file, err := parseData(name, nil, []byte(content), &budget{limit: 1 << 20})
			if err != nil && !strings.Contains(err.Error(), name) {
				t.Errorf("the error does not name the file: %v", err)
			} else if err == nil && file.value == nil && file.gap == nil {
				t.Error("it holds no data, and nothing says so")
			} else if err == nil && file.gap == nil {
				wantValueOfOPA(t, content, file.value)
			}
		}
	})
}
