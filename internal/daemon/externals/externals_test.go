package externals_test

import (
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/externals"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

var source = model.SourceInfo{Kind: "file", Name: "external"}

func using(provider string) config.Services {
	c := config.Services{Owner: "externals", Files: make([]config.FileSource, 1), Providers: map[string]string{source.Name: provider}}
	c.Files[0].Name = source.Name
	return c
}

// candidate stands for the source, which it has not read yet.
func candidate(t *testing.T, agent *testenv.Agent) *externals.Externals {
	link, err := consul.New(consul.Options{Address: agent.Address})
	testenv.Must(t, err)
	t.Cleanup(link.Close)
	x := &externals.Externals{Consul: link, Log: hclog.NewNullLogger()}
	catalogs, err := x.Catalogs(using(config.CatalogProvider))
	testenv.Must(t, err)
	x.Engine, err = core.NewEngine(core.Options{Owner: "externals", Catalogs: catalogs})
	testenv.Must(t, err)
	x.Follow(using(config.CatalogProvider))
	t.Cleanup(x.Resign)
	return x
}

func leads(x *externals.Externals) bool { return x.Elections()[0].Leading }

func TestOnlyAProcessThatHasReadItsSourceLeadsIt(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	first, second := candidate(t, agent), candidate(t, agent)
	testenv.Must(t, second.Engine.Publish(source, model.Snapshot{}))
	testenv.Eventually(t, "the second leads", func() bool { return leads(second) })
	testenv.Must(t, first.Engine.Publish(source, model.Snapshot{}))
	testenv.Eventually(t, "the first stands by", func() bool { return first.Elections()[0].Leader != "" && !leads(first) })

	second.Follow(using(core.DefaultProvider))
	if catalogs, err := second.Catalogs(using(core.DefaultProvider)); !leads(second) || len(catalogs) != 1 || err != nil {
		t.Fatalf("a source that turns to the agent can no longer clear the catalog: %v, %v", catalogs, err)
	}

	second.Follow(config.Services{Owner: "externals"})
	if left := second.Elections(); len(left) > 0 {
		t.Errorf("a source that is gone has an election: %+v", left)
	}
	testenv.Eventually(t, "the first takes over", func() bool { return leads(first) })
}
