package teamreport

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func FuzzReport(f *testing.F) {
	f.Add(testenv.ReadFile(f, testenv.Root()+"/e2e/promises/testdata/teams-v1/report.json"))
	f.Add([]byte(`{"kind": "` + kind + `", "format": 1, "teams": 1}`))
	f.Add([]byte("{\n["))
	f.Fuzz(func(t *testing.T, saved []byte) {
		r, err := parse("saved.json", saved)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "saved.json") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		if since := Compare(r, r); len(since.Teams) > 0 || since.Counts != (Counts{}) {
			t.Errorf("it differs from itself: %+v", since)
		}
	})
}
