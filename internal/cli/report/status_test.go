package report

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAFailedUpdateIsNotBlamedOnTheClient(t *testing.T) {
	const reason = "the gateway cannot update it: Consul answered 403"
	var out strings.Builder
	p := NewPrinter(&out)
	p.Status(status.Status{Services: []status.Service{{ID: "db", Outdated: true, Reason: reason}}}, "db")
	testenv.Must(t, p.Flush())
	testenv.WantText(t, out.String(), reason, "outdated: ")
	if strings.Contains(out.String(), "client") {
		t.Errorf("it says:\n%s", &out)
	}
}
