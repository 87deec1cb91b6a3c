package suggest

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	for word, want := range map[string]string{
		"servce": "service", "SERVICES": "services", "prot": "port", "ip": "id", "web-": "Web-1",
		"server": "", "url": "", strings.Repeat("service", 1<<20): "",
	} {
		if want != "" {
			want = `; did you mean "` + want + `"?`
		}
		if got := Hint(word, []string{"service", "services", "port", "id", "ttl", "Web-1"}); got != want {
			t.Errorf("%.20s: got %q, want %q", word, got, want)
		}
	}
}
