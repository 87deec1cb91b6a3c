package text_test

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/support/text"
)

func TestDecode(t *testing.T) {
	for content, want := range map[string]string{
		"":                             "",
		"a":                            "a",
		"\ufeffé\r\nb\rc\n":            "é\nb\nc\n",
		"\xff\xfe\xe9\x00\r\x00\n\x00": "é\n",
		"\xfe\xff\x00\xe9\x00\r\x00b":  "é\nb",
		"\xff\xfea\x00b":               "a\ufffd",
		"caf\xe9":                      "caf\xe9",
		"\ufeffcaf\xe9":                "caf\xe9",
	} {
		if got := string(text.Decode([]byte(content))); got != want {
			t.Errorf("%q gave %q, not %q", content, got, want)
		}
	}
}

func TestFirstUnreadable(t *testing.T) {
	for content, want := range map[string]int{"é\n😀": 0, "a\ncaf\xe9\n": 2, "a\x00\n\x00": 1} {
		if line, found := text.FirstUnreadable([]byte(content)); line != want || found != (want > 0) {
			t.Errorf("%q gave line %d, not %d", content, line, want)
		}
	}
}
