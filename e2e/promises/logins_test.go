package promises

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/logins"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestStoredLogins(t *testing.T) {
	const allocation = "0f0f0f0f-0f0f-0f0f-0f0f-0f0f0f0f0f0f"
	nomad := func(accessor string) model.Caller {
		return model.Caller{Listener: "default", Token: &model.CallerToken{AccessorID: accessor, Policies: []string{"nomad"}}}
	}
	issued := &model.CallerToken{
		AccessorID: "issued", AuthMethod: "nomad-workloads", Policies: []string{"discovery"}, Roles: []string{"team-shop"},
		ServiceIdentities: []string{"web"}, NodeIdentities: []string{"node"}, TemplatedPolicies: []model.TemplatedPolicy{{Template: "builtin/service", Name: "web"}},
	}
	dir, fixture := t.TempDir(), filepath.Join("testdata", "logins-v1", "data.tar.gz")
	open := func() *logins.Logins {
		l, err := logins.Open(filepath.Join(dir, "logins.db"), hclog.NewNullLogger())
		testenv.Must(t, err)
		return l
	}
	if toRecord(fixture) {
		l := open()
		l.Add(allocation, nomad("agent"), issued)
		testenv.Must(t, l.Close())
		testenv.Run(t, dir, nil, "tar", "--owner=0", "--group=0", "-czf", "data.tar.gz", "logins.db")
		testenv.WriteFile(t, fixture, string(testenv.ReadFile(t, dir+"/data.tar.gz")))
	}

	dir = copyOf(t, "logins-v1")
	testenv.Run(t, dir, nil, "tar", "-xzf", "data.tar.gz")
	l := open()
	defer func() { testenv.Must(t, l.Close()) }()
	for _, accessor := range []string{"agent", "rotated"} {
		if diff := cmp.Diff(issued, l.IssuedTo(allocation, nomad(accessor))); diff != "" {
			t.Errorf("for the token %q: %s", accessor, diff)
		}
	}
}
