package marks

import (
	"fmt"
	"testing"
)

func TestTheNewestProbedTagsFitInOneMetaPair(t *testing.T) {
	m := Marks{Owner: "o", Source: "s", Sidecar: true, Tags: Digest(1), Hidden: Digest(2)}
	for i := range 2 * MaxProbed {
		m.Probed = AddProbed(m.Probed, []string{"always", fmt.Sprint("lag-", i)})
	}
	if again := AddProbed(m.Probed, []string{"always"}); again != m.Probed || Read(m.Meta(), nil) != m || len(m.Meta()[stateKey]) > 512 {
		t.Errorf("the marks are %v, and then %s", m.Meta(), again)
	}
	for tag, want := range map[string]bool{"always": true, "lag-95": true, "lag-49": true, "lag-48": false, "other": false} {
		if HasProbed(m.Probed, tag) != want {
			t.Errorf("whether it has %s is not %t", tag, want)
		}
	}
}
