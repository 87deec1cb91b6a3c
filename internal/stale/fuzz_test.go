package stale

import (
	"os"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func FuzzHistory(f *testing.F) {
	f.Add(`{"[\"n\" \"\" \"c\"]": {"create_index": 1, "modify_index": 2, "first": "2020-01-01T00:00:00Z", "unchanged": "2020-01-02T00:00:00Z"}}`)
	path, now := f.TempDir()+"/history.json", time.Date(2021, 1, 1, 0, 0, 0, 0, time.UTC)
	of, critical := keyOf("n", "", "web"), check{CheckID: "c", Status: model.Critical, CreateIndex: 1, ModifyIndex: 2}
	f.Fuzz(func(t *testing.T, content string) {
		testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
		h, _ := LoadHistory(path) // a damaged one is empty
		next := h.After(&Snapshot{checks: map[model.Key][]check{of: {critical}}}, now)
		if seen := next[historyKey(of, critical)]; len(next) != 1 || seen.First.IsZero() || seen.Unchanged.IsZero() || seen.Unchanged.After(now) {
			t.Errorf("the history becomes %+v", next)
		}
	})
}
