package fleet

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const refusalsKey = "registrar/v1/refusals/"

// awaitPublished waits until a member's value lists exactly some services, each as "NODE/ID STATE TEAM".
func (d *datacenter) awaitPublished(member string, want ...string) (pair *api.KVPair) {
	d.t.Helper()
	var got []string
	slices.Sort(want)
	isPublished := func() bool {
		var list struct {
			Services []struct{ Node, ID, State, Team string }
		}
		if pair, _, _ = d.Client.KV().Get(refusalsKey+member, nil); pair == nil || json.Unmarshal(pair.Value, &list) != nil {
			return false
		}
		got = nil
		for _, s := range list.Services {
			got = append(got, fmt.Sprintf("%s/%s %s %s", s.Node, s.ID, s.State, s.Team))
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	}
	if !testenv.Poll(isPublished) {
		d.t.Fatalf("%s has published %q, want %q", member, got, want)
	}
	return pair
}

// awaitStatus waits until the text of `fleet status` has some parts, with its columns one space apart.
func (d *datacenter) awaitStatus(parts ...string) {
	d.t.Helper()
	var output string
	testenv.Poll(func() bool {
		p := d.begin("fleet", "status")
		p.Wait()
		output = regexp.MustCompile(` +`).ReplaceAllString(p.Stdout()+p.Stderr(), " ")
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(output, part) })
	})
	testenv.WantText(d.t, output, parts...)
}

func TestAMemberPublishesEachKindOfRefusal(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 1)
	m, team := d.members[0], map[string]string{"team": "pay", "password": "hunter2"}
	client := m.client(t)
	testenv.Must(t, client.ServiceRegister(&api.AgentServiceRegistration{Name: "early", Meta: team}))
	d.registerDirectly(&api.AgentServiceRegistration{Name: "taken"})
	d.declare(m, "kept", `service { name = "kept", meta { team = "shop" } }`)
	d.awaitInCatalog("kept")
	d.apply("v1")
	d.awaitAll()
	restore := d.snapshot()

	testenv.WantError(t, client.ServiceRegister(&api.AgentServiceRegistration{Name: "Plain_403", Meta: team}), "403")
	ofNomad := &api.AgentServiceRegistration{ID: "_nomad-task-1", Name: "Of_Nomad", Meta: team}
	testenv.Eventually(t, "Nomad's service is held", func() bool { return client.ServiceRegister(ofNomad) == nil })
	external := &api.AgentService{ID: "db", Service: "Bad_DB", Meta: team}
	_, err := m.catalog(t).Register(&api.CatalogRegistration{Node: "DB 1", Address: "192.0.2.1", Service: external}, nil)
	testenv.WantError(t, err, "403")
	testenv.Must(t, client.ServiceRegister(routed("holder", "a.example.com")))
	d.declare(m, "rival", `service { name = "rival", port = 80, tags = ["urlprefix-a.example.com/"], meta { team = "ads" } }`)
	d.declare(m, "kept", `service { id = "kept", name = "Kept_Not", meta { team = "shop" } }`)
	d.declare(m, "taken", `service { name = "taken", meta { team = "shop" } }`)
	ofFiles := []string{"/rival denied ads", "/kept retained shop", "/taken conflict shop"}
	all := append(slices.Clone(ofFiles), "/Plain_403 denied pay", "/_nomad-task-1 held pay", "db 1/db denied pay", "/early pending pay")
	value := string(d.awaitPublished("client/default", all...).Value)
	testenv.WantText(t, value, "fleet/naming", `rename it, for example to \"plain-403\"`, "is held by", `"outdated":true`)
	if strings.Contains(value, "hunter2") {
		t.Errorf("a secret is published: %s", value)
	}
	d.awaitStatus(" 5 1 1\n", "5 refused, 1 failing, 1 outdated", "1 not yet governed", "1 member, 1 in trouble")
	testenv.WantText(t, d.run(2, "fleet", "status", "--timeout=1ns"), "5 refused", "not known", "give a longer --timeout")

	restore()
	d.awaitPublished("client/default", all...)

	_, err = d.Client.KV().Put(&api.KVPair{Key: refusalsKey + "gone/default", Value: []byte(value)}, nil)
	testenv.Must(t, err)
	testenv.Eventually(t, "the coordinator deletes the list of a member that is gone", func() bool {
		keys, _, _ := d.Client.KV().Keys(refusalsKey, "", nil)
		return slices.Equal(keys, []string{refusalsKey + "client/default"})
	})
}

// earlierMemberRules are the member's policy of the release 164de47.
const earlierMemberRules = `service_prefix "" { policy = "write" }
agent "NODE" { policy = "read" }
node "NODE" { policy = "read" }
key_prefix "registrar/v1/published/" { policy = "list" }
key_prefix "registrar/v1/releases/" { policy = "read" }
key_prefix "registrar/v1/claims/" { policy = "write" }
key_prefix "registrar/v1/reports/NODE/" { policy = "write" }`

func TestAMemberWithoutTheRightToPublishRunsOn(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	operator := d.env
	token := d.Client.Token(t, "earlier", strings.ReplaceAll(earlierMemberRules, "NODE", "lab"))
	m := d.add("shop", `service { name = "Bad_Name" }`, "")
	m.env = append(slices.Clone(operator), "CONSUL_HTTP_TOKEN="+token.SecretID)
	d.awaitInCatalog("Bad_Name")
	d.restartAs(m, program)
	d.apply("v1")
	d.restartAs(m, program) // its counts are then up to date

	const rule = `key_prefix "registrar/v1/refusals/NODE/" { policy = "write" }`
	d.awaitStatus("the token on lab/shop may not publish refusals", rule, "1 refused", "1 member\n",
		"the refusals on lab/shop are counted and not listed")
	d.run(1, "fleet", "status")
	if lines := strings.Count(m.process.Stderr(), "refusals/lab/"); lines != 1 {
		t.Errorf("the rule is logged %d times:\n%s", lines, m.process.Stderr())
	}
}

func TestTheHistoryHasNotesAndRollbacks(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "web" }`, "")
	d.derive("v1", "v2", `policy "tags" {}`)
	testenv.WantText(t, d.run(2, "fleet", "apply", "v1", signed, "--note="+strings.Repeat("é", 201)), "--note: it has 201 characters")
	d.apply("v1", "--note=first\x1b[2J\nline")
	d.apply("v2", "--note=second")
	d.run(0, "fleet", "rollback", signed, "--yes")
	testenv.WantText(t, d.run(0, "fleet", "history"), `in force     first\x1b[2J\nline`, "rolled back  second (it was rolled back by ", "rollback     from ")

	pointer, _, err := d.Client.KV().Get("registrar/v1/published/pointer", nil)
	testenv.Must(t, err)
	pointer.Value = []byte(strings.Replace(string(pointer.Value), "second", "forged", 1))
	_, err = d.Client.KV().Put(pointer, nil)
	testenv.Must(t, err)
	testenv.WantText(t, d.run(2, "fleet", "history"), "its signature is not by a key")
}

func TestHistoryAndRefusalsInAFleetOfTwoVersions(t *testing.T) {
	if *earlier == "" {
		t.Skip("give -earlier")
	}
	old, d := testenv.BuildCommit(t, *earlier), newSite(t)
	byOld := func(args ...string) string {
		return d.finish(testenv.Start(t, d.dir, d.env, slices.Concat([]string{old, "fleet"}, args, []string{"--config=member.hcl"})...), 0)
	}
	d.add("new", `service { name = "web" }`, "")
	d.restartAs(d.add("old", `service { name = "api" }`, ""), old)
	d.derive("v1", "v2", `policy "tags" {}`)
	d.apply("v1", "--note=first")
	d.apply("v2", "--note=second")
	d.awaitAll()
	d.awaitStatus("the refusals on lab/old are counted and not listed: that version")
	testenv.WantText(t, byOld("status"), "2 members, 0 in trouble")

	byOld("rollback", signed, "--yes")
	testenv.WantText(t, d.run(0, "fleet", "history"), "rollback", "rolled back", "in force")
	d.apply("v2", "--note=again")
	testenv.WantText(t, d.run(0, "fleet", "history"), "in force     again", "rolled back", "replaced")
}
