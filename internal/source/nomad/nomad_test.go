package nomad

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const shop = `{"Job":{"ID":"shop","Meta":{"team":"retail","tier":"job"},"TaskGroups":[{
	"Name":"g","Networks":[{"ReservedPorts":[{"Label":"admin","Value":81}]}],
	"Services":[
		{"PortLabel":"admin","Address":"192.0.2.1","Connect":{"Native":true},"Checks":[{"Name":"up","Type":"http","Path":"/up","Interval":2000000000,"Timeout":1000000000}]},
		{"Name":"native","Provider":"nomad"},
		{"Name":"on-${node.unique.name}"}],
	"Tasks":[{"Name":"t","Meta":{"tier":"task"},"Services":[{
		"Name":"${TASK}-web","PortLabel":"http","Tags":["${NOMAD_META_tier}","${attr.arch}"],"CanaryTags":["canary"],"Meta":{"team":"${NOMAD_META_team}"},
		"Checks":[{"Name":"run","Type":"script","Interval":2000000000,"Timeout":1000000000}]}]}]}]}}`

func TestRead(t *testing.T) {
	job, err := Read("shop.json", []byte(shop))
	testenv.Must(t, err)
	snapshot, notes := job.Snapshot, job.Notes
	task := func(id string, tags ...string) model.Service {
		return model.Service{
			ID: id, Name: "t-web", Port: unplaced.port, Tags: tags, Meta: map[string]string{"external-source": "nomad", "team": "retail"},
			Checks: []model.Check{{ID: "_nomad-check-" + id + "-1", Name: "run", TTL: "33s", Timeout: "1s"}},
		}
	}
	want := []model.Service{
		{
			ID: "_nomad-task-g-shop-g-admin", Name: "shop-g", Address: "192.0.2.1", Port: 81, Meta: map[string]string{"external-source": "nomad"},
			Connect: &model.Connect{Native: true},
			Checks:  []model.Check{{ID: "_nomad-check-_nomad-task-g-shop-g-admin-1", Name: "up", HTTP: "http://192.0.2.1:81/up", Interval: "2s", Timeout: "1s"}},
		},
		task("_nomad-task-t-t-web-http", "task", "${attr.arch}"),
		task("_nomad-task-t-t-web-http-canary", "canary"),
	}
	var got []model.Service
	for _, entry := range snapshot.Entries {
		got = append(got, entry.Service)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if len(snapshot.Problems) != 1 || !snapshot.Problems[0].Warning || len(notes) != 2 {
		t.Fatalf("got problems %+v and notes %+v", snapshot.Problems, notes)
	}
	testenv.WantText(t, snapshot.Problems[0].Message, "on-${node.unique.name}", "not judged")
	if want := `service "shop-g": not known before placement: its ID`; notes[0].Message != want {
		t.Errorf("got %q, want %q", notes[0].Message, want)
	}
	testenv.WantText(t, notes[1].Message, "${attr.arch}", `port "http"`, "its address")
}

func TestBadInput(t *testing.T) {
	for _, input := range []string{``, `job "web" {}`, `{}`, `[]`, `{"Job":null}`, `{"Job":{"TaskGroups":1}}`} {
		_, err := Read("web.nomad", []byte(input))
		testenv.WantError(t, err, "web.nomad is not the output of")
	}
}

func TestReadTheFormatOfRecentVersions(t *testing.T) {
	job, err := Read("edge.json", []byte(`{"Job":{"ID":"edge","TaskGroups":[{"Name":"g","Consul":{"Namespace":"prod","Partition":"eu"},"Services":[{
		"Name":"edge","Kind":"api-gateway","PortLabel":"443","Weights":{"Passing":5},"Cluster":"default","Novel":true,"NovelAndUnset":null,
		"TaggedAddresses":{"public":"192.0.2.9","backup":"192.0.2.10:81","own":"${attr.unique.network.ip-address}"},
		"Checks":[{"Name":"up","Type":"tcp","Notes":"n","Interval":2000000000,"Timeout":1000000000,"FailuresBeforeWarning":2,"FailuresBeforeCritical":3,"Jitter":5}]}]}]}}`))
	testenv.Must(t, err)
	const id = "_nomad-task-g-edge-443"
	want := model.Service{
		ID: id, Name: "edge", Kind: "api-gateway", Port: 443, Namespace: "prod", Partition: "eu",
		Meta: map[string]string{"external-source": "nomad"}, Weights: &model.Weights{Passing: 5, Warning: 1},
		TaggedAddresses: map[string]model.TaggedAddress{"public": {Address: "192.0.2.9", Port: 443}, "backup": {Address: "192.0.2.10", Port: 81}},
		Checks: []model.Check{{
			ID: "_nomad-check-" + id + "-1", Name: "up", TCP: "localhost:443", Interval: "2s", Timeout: "1s",
			FailuresBeforeWarning: 2, FailuresBeforeCritical: 3,
		}},
	}
	if diff := cmp.Diff(want, job.Snapshot.Entries[0].Service); diff != "" {
		t.Error(diff)
	}
	if len(job.Snapshot.Problems) != 1 {
		t.Fatalf("got %+v", job.Snapshot.Problems)
	}
	testenv.WantText(t, job.Snapshot.Problems[0].Message, "is judged without Novel, Jitter, which")
}
