package definition

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAFileThatIsSomethingElseIsNamedAndWithdrawsNothing(t *testing.T) {
	for content, want := range map[string]string{
		`{"error": "unauthorized"}`:                                               "an error message",
		`{"errors": ["permission denied"], "server": "vault"}`:                    "an error message",
		`{"error": {"code": 500}, "services": []}`:                                "an error message",
		`{"message": "Not Found", "status": "404"}`:                               "an error message",
		`{"domain": "global", "message": "x"}`:                                    "an error message",
		`{"name": "Unauthorized", "message": "x"}`:                                "an error message",
		`{"status": "error", "message": "x", "services": []}`:                     "an error message",
		`{"services": null}`:                                                      `"services" is null`,
		`{"status": 404}`:                                                         `Consul knows none of its keys, such as "status"`,
		`[{"code": 401}]`:                                                         "Consul knows none of its keys",
		`variable "image" { default = "web" }`:                                    "Consul knows none of its keys",
		`job "web" { group "g" { service { name = "web" } } }`:                    "--nomad",
		"variable \"n\" {\n type = number\n}\njob \"web\" {\n count = var.n\n}":   "--nomad",
		`{"Job": {"ID": "web"}}`:                                                  "--nomad",
		`{"ID": "web", "Name": "web", "TaskGroups": []}`:                          "--nomad",
		`{"apiVersion": "v1", "kind": "Service"}`:                                 "Kubernetes",
		`Kind = "terminating-gateway", Name = "e", Services = [{ Name = "b" }]`:   `config entry of the kind "terminating-gateway"`,
		`{"Kind": "exported-services", "Name": "d", "Services": [{"Name": "b"}]}`: "config entry",
		`Kind = "ingress-gateway", Name = "in", Listeners = []`:                   "config entry",
		`Kind = "service-defaults", Name = "web"`:                                 "config entry",
		`node = "db", address = "192.0.2.1", service { name = "db" }`:             "describes a node",
		`kind = "mesh"`: "config entry",
		"":              "the file is empty",
		"\ufeff \r\n":   "the file is empty",
	} {
		snapshot := read("f", content)
		if len(snapshot.Entries) > 0 || !snapshot.Partial || len(snapshot.Problems) != 1 {
			t.Errorf("%s gives %s", content, outline(snapshot))
		}
		testenv.WantText(t, outline(snapshot), "error f:1: ", want)
	}
}

func TestWhatHasNoServiceOnPurposeIsFine(t *testing.T) {
	for _, content := range []string{
		`{}`, `[]`, `{"services": []}`, `{"services": [], "generated": "today", "error": null, "errors": []}`, `services = []`, "# service { name = \"off\" }",
		`datacenter = "dc1"`, `{"retry_join": ["a"], "key_of_the_future": 1}`, `acl { enabled = true }`, `ui_config { enabled = true }`, `encrypt = "key"`,
		`config_entries { bootstrap = [{ kind = "proxy-defaults", name = "global" }] }`, `source "file" "apps" { paths = ["."] }`,
	} {
		if snapshot := read("f", content); snapshot.Partial || outline(snapshot) != "" {
			t.Errorf("%s gives %s", content, outline(snapshot))
		}
	}
}

func TestAGatewayIsStillAService(t *testing.T) {
	if got := outline(read("f", `{"Kind": "terminating-gateway", "Name": "egress", "Port": 8443}`)); got != "egress[]" {
		t.Errorf("got %s", got)
	}
}

func TestABlankFileBesideServicesIsAWarningThatStopsRemovals(t *testing.T) {
	snapshot := Join(Parse("a", []byte(`service { name = "a" }`), Limits{}), Parse("b", nil, Limits{}))
	if testenv.WantText(t, outline(snapshot), "a[] warning b:1: the file is empty"); !snapshot.Partial {
		t.Error("the snapshot is complete")
	}
}
