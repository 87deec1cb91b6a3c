package ledger

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// storedInAnUpdate is a record of format 1 that a crash has left in the middle of an update. It must never be edited.
const storedInAnUpdate = `{"state":"admitted","since":"2027-01-02T10:00:00Z",` +
	`"submitted":{"id":"db","name":"db","kind":"","address":"","port":0,"tags":["v1"],"meta":{},"checks":[]},` +
	`"admitted":{"id":"db","name":"db","kind":"","address":"","port":0,"tags":["v1","primary"],"meta":{"lag":"0"},"checks":[]},` +
	`"unprobed":{"tags":["v1"],"meta":{}},"probed_tags":["primary","replica"],` +
	`"updating":{"tags":["v1","replica"],"meta":{"lag":"9"},"weights":{"passing":2,"warning":1}},"updated_with":"0123456789ab"}`

func TestARecordInAnUpdateOpensWholeAndFollowsTheAgent(t *testing.T) {
	r := &Record{}
	testenv.Must(t, json.Unmarshal([]byte(storedInAnUpdate), r))
	if again, _ := json.Marshal(r); string(again) != storedInAnUpdate {
		t.Errorf("it is stored again as %s", again)
	}
	for _, listed := range []model.Service{r.Admitted, r.Updating.On(r.Admitted)} {
		if next := Next(r, Observed{Service: &listed}, time.Now()); next.Recovered || !next.Describes(listed) {
			t.Errorf("for the tags %q it becomes %+v", listed.Tags, next)
		}
	}
}

func TestADecisionWithoutResultsKeepsOnlyWhatResultsHaveMade(t *testing.T) {
	r := &Record{}
	testenv.Must(t, json.Unmarshal([]byte(storedInAnUpdate), r))
	sent := model.Service{Name: "db", Tags: []string{"v2"}, Meta: map[string]string{"team": "a"}}.WithDefaults()
	awaiting := &model.Probing{Probes: []model.Probe{{Name: "role"}}, Unprobed: sent}
	kept := r.KeepProbedLabels(model.Decision{Verdict: model.Allow, Service: sent, Probing: awaiting}).Service
	if !slices.Equal(kept.Tags, []string{"v2", "primary"}) || kept.Meta["lag"] != "0" || kept.Meta["team"] != "a" {
		t.Errorf("it has %q and %q", kept.Tags, kept.Meta)
	}
}
