package redact_test

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

func TestEchoes(t *testing.T) {
	const source = "key: Swordfish42\npin 1234"
	for text, want := range map[string]string{
		"line 3: undefined":           "line 3: undefined",
		"cannot read SWORDFISH42":     "cannot read #",
		"cut at 'swordf' or 'dfish4'": "cut at '#' or '#'",
		`bad "key: Swordfish42\npin"`: `bad "#: #\#"`,
		`bad "\t1234"`:                `bad "\#"`,
	} {
		if got := strings.ReplaceAll(redact.Echoes(text, source), redact.Placeholder, "#"); got != want {
			t.Errorf("%s becomes %s, want %s", text, got, want)
		}
	}
}
