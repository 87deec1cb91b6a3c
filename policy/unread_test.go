package policy

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestOnlyARuleThatComesToAnUnreadFieldFails(t *testing.T) {
	const node, datacenter, version = "input.node is", "input.node.datacenter is", "input.consul.version is"
	for _, c := range []struct{ rules, onAgent, inCatalog string }{
		{`deny contains "x" if input.node.meta.zone == "dmz"`, node, ""},
		{`deny contains "x" if not input.node.meta.zone`, node, ""},
		{`add_tags contains $"dc-{input.node.datacenter}"`, node, datacenter},
		{`set.meta.host := input.node.name`, node, ""},
		{"import input.node as n\n" + `warn contains n.address`, node, ""},
		{`deny contains "x" if { n := input.node; n.meta.zone }`, node, datacenter},
		{`deny contains "x" if { some key in ["node"]; input[key].meta.zone }`, node, ""},
		{`deny contains "x" if input[_].meta.zone`, node, datacenter},
		{`deny contains "x" if object.get(input, ["node", "meta", "zone"], "") == "dmz"`, node, ""},
		{`deny contains "x" if { all := input; object.get(all, "service", {}); all.node.meta.zone }`, node, datacenter},
		{`deny contains "x" if contains(json.marshal(input), "dmz")`, node, datacenter},
		{`deny contains "x" if count([1 | input.node.meta[_]]) > 0`, node, ""},
		{`deny contains "x" if every zone in input.node.meta { zone != "" }`, node, ""},
		{`deny contains "x" if every zone in ["dmz"] { input.node.meta.zone == zone }`, node, ""},
		{`deny contains "x" if data.registrar.lib.more.b == "dmz"`, node, ""},
		{`deny contains "x" if is_dmz with input.service.meta as input.node.meta
			is_dmz if input.service.meta.zone == "dmz"`, node, ""},
		{`deny contains "x" if semver.compare(object.get(input.consul, "version", "9.9.9"), "1.9.0") < 0`, version, version},
		{`deny contains "x" if input.consul.version == "1.7.3"`, version, version},

		{`deny contains "x" if input.service.port == 1`, "", ""},
		{`deny contains "x" if { input.service.name == "db"; input.node.meta.zone == "dmz" }`, "", ""},
		{`deny contains "x" if { some key in ["service"]; input[key].meta.zone }`, "", ""},
		{`deny contains "x" if object.get(input, "caller", false)`, "", ""},
		{`deny contains "x" if object.get(input, ["service", "meta", "zone"], false)`, "", ""},
		{`deny contains "x" if is_db with input.service.name as "cache"
			is_db if input.service.name == "db"`, "", ""},
		{`deny contains "x" if { input.consul.version; semver.compare(input.consul.version, "1.9.0") < 0 }`, "", ""},
	} {
		chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{loadWay(t, c.rules)}})
		testenv.Must(t, err)
		for isAgentless, want := range map[bool]string{false: c.onAgent, true: c.inCatalog} {
			env := model.Environment{Node: model.Node{Name: "guess"}, Agentless: isAgentless}
			req := admit.Request(model.SourceInfo{Kind: "file"}, model.Entry{Service: model.Service{Name: "web"}}, env)
			chain.Validate(t.Context(), req) // the memo has an answer for the same values
			req.Environment.Refusal = "no right"
			var failure string
			for _, m := range chain.Admit(t.Context(), req).Errors {
				if m.Hook != "" {
					failure += m.Message
				}
			}
			if want == "" && failure != "" || want != "" && !strings.Contains(failure, want+" not known: no right") {
				t.Errorf("%s\nwithout an agent: %t; got %q, want %q", c.rules, isAgentless, failure, want)
			}
		}
	}
}
