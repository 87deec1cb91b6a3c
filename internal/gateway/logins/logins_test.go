package logins

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func withToken(accessor string, policies ...string) model.Caller {
	return model.Caller{Token: &model.CallerToken{AccessorID: accessor, Policies: policies}}
}

func TestOnlyWhoLoggedAnAllocationInStandsInForIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "logins.db")
	l, err := Open(path, hclog.NewNullLogger())
	testenv.Must(t, err)
	nomad := withToken("agent", "nomad")
	l.Add("a", nomad, &model.CallerToken{AccessorID: "first"})
	l.Add("a", withToken("task", "team"), &model.CallerToken{AccessorID: "second"})
	l.Add("ended", nomad, &model.CallerToken{AccessorID: "ended"})
	l.Add("bare", withToken("bare"), &model.CallerToken{AccessorID: "bare"})
	l.Add("anonymous", model.Caller{}, &model.CallerToken{AccessorID: "anonymous"})
	l.Remove("ended")
	l.Remove("second")
	testenv.Must(t, l.Close())
	l, err = Open(path, hclog.NewNullLogger())
	testenv.Must(t, err)
	defer func() { testenv.Must(t, l.Close()) }()

	for name, c := range map[string]struct {
		allocation string
		caller     model.Caller
		want       string
	}{
		"the same token":                   {"a", nomad, "first"},
		"the same token, with more rights": {"a", withToken("agent", "nomad", "kv"), "first"},
		"a new token with the same rights": {"a", withToken("rotated", "nomad"), "first"},
		"a task that logged in later":      {"a", withToken("task", "team"), ""},
		"no token":                         {"a", model.Caller{}, ""},
		"after the logout":                 {"ended", nomad, ""},
		"another token without a policy":   {"bare", withToken("other"), ""},
		"a login without a token":          {"anonymous", model.Caller{}, ""},
	} {
		var got string
		if issued := l.IssuedTo(c.allocation, c.caller); issued != nil {
			got = issued.AccessorID
		}
		if got != c.want {
			t.Errorf("%s: got the token %q, want %q", name, got, c.want)
		}
	}
}

func TestANewTokenStandsInOnlyWithTheSameRights(t *testing.T) {
	token := func(accessor string, policies, services, nodes []string) model.Caller {
		return model.Caller{Token: &model.CallerToken{AccessorID: accessor, Policies: policies, ServiceIdentities: services, NodeIdentities: nodes}}
	}
	base, own := []string{"base"}, []string{"nomad"}
	l := New(hclog.NewNullLogger())
	l.Add("a", token("agent", base, own, own), &model.CallerToken{})
	for name, c := range map[string]struct {
		caller model.Caller
		want   bool
	}{
		"all of them":              {token("new", base, own, own), true},
		"only the policy":          {token("new", base, nil, nil), false},
		"another service identity": {token("new", base, []string{"pay"}, own), false},
		"another node identity":    {token("new", base, own, []string{"other"}), false},
	} {
		if got := l.IssuedTo("a", c.caller) != nil; got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestALoginInUseOutlastsThoseThatWereNeverEnded(t *testing.T) {
	l, nomad := New(hclog.NewNullLogger()), withToken("agent", "nomad")
	for i := range maxLogins + 1 {
		l.Add(fmt.Sprint(i), nomad, &model.CallerToken{})
		l.IssuedTo("0", nomad)
	}
	if l.IssuedTo("0", nomad) == nil || l.IssuedTo("1", nomad) != nil {
		t.Error("the login that was used longest ago is not the one that has gone")
	}
}
