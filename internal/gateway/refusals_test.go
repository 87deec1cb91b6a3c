package gateway

import (
	"fmt"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAFloodOfRefusalsPushesOutOnlyItsOwn(t *testing.T) {
	for what, flood := range map[string]string{
		"IDs of one name":   `{"ID":"api-%d","Name":"api","Meta":{"team":"shop"}}`,
		"names of one team": `{"Name":"ads-%d","Meta":{"team":"ads"}}`,
	} {
		l := newLab(t, testenv.AgentOptions{})
		l.setPolicy(`deny contains "closed"`)
		l.want(403, register, `{"Name":"web","Meta":{"team":"shop"}}`)
		for n := range maxRefusals + 1 {
			l.want(403, register, fmt.Sprintf(flood, n))
		}
		statuses := l.gateway.Statuses()
		if len(statuses) != maxRefusals || !slices.ContainsFunc(statuses, func(s model.Status) bool { return s.ID == "web" }) {
			t.Errorf("after %s, web is not among %d refusals", what, len(statuses))
		}
	}
}
