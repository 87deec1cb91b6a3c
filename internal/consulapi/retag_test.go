package consulapi

import (
	"context"
	"encoding/json"
	"net/url"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// listsChecks has one node, and keeps the transactions that it gets.
type listsChecks struct {
	checks, failure string
	sent            []string
}

func (c *listsChecks) Call(_ context.Context, _, path string, _ url.Values, body any) ([]byte, uint64, error) {
	if path != "txn" {
		return []byte(c.checks), 1, nil
	}
	sent, err := json.Marshal(body)
	c.sent = append(c.sent, string(sent))
	return []byte(`{"Errors": [` + c.failure + `]}`), 0, err
}

func TestACheckIsWrittenBackWithWhatATransactionTakes(t *testing.T) {
	// Consul 1.16.4 lists these members, and its transactions refuse Interval and Timeout.
	consul := &listsChecks{failure: `{"What": "failed to set check \"c\" on node \"n\", index is stale"}`, checks: `[
		{"Node": "n", "CheckID": "c", "Status": "passing", "ServiceID": "db", "ServiceTags": ["old"], "Type": "http",
			"Interval": "1s", "Timeout": "", "ExposedPort": 0, "Definition": {}, "CreateIndex": 25, "ModifyIndex": 52},
		{"Node": "n", "CheckID": "d", "ServiceID": "other", "Definition": {"H2PING": "a:1"}}]`}
	client := Client{Consul: consul}
	testenv.Must(t, client.RetagChecks(t.Context(), "n", "DB"))
	testenv.WantError(t, client.RetagChecks(t.Context(), "n", "other"), "would drop its H2PING")
	testenv.WantError(t, client.RetagChecks(t.Context(), "n", "hidden"), ErrNoChecks.Error())
	const want = `[{"Check":{"Check":{"CheckID":"c","Definition":{},"ModifyIndex":52,"Node":"n","ServiceID":"db","Status":"passing","Type":"http"},"Verb":"cas"}}]`
	if len(consul.sent) != 1 || consul.sent[0] != want {
		t.Errorf("it has sent %s", consul.sent)
	}
	consul.failure = `{"What": "Permission denied"}`
	testenv.WantError(t, client.RetagChecks(t.Context(), "n", "db"), "Permission denied")
}
