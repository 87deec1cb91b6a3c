package definition

import (
	"fmt"
	"strings"
	"testing"
)

// external reads files named 0, 1 and so on, and returns a line for each entry and each problem.
func external(x External, contents ...string) string {
	var files []File
	for i, content := range contents {
		files = append(files, x.Parse(fmt.Sprint(i), []byte(content), Limits{}))
	}
	snapshot := Join(files...)
	var lines []string
	for _, e := range snapshot.Entries {
		line := fmt.Sprintf("%s: %s %s on %s %s %v", e.Place(), e.Service.ScopedID(), e.Service.Endpoint(), e.Node.Name, e.Node.Address, e.Node.Meta)
		for _, c := range e.Service.Checks {
			line += fmt.Sprintf(", %s %s%s %s", c.ID, c.HTTP, c.TCP, c.Interval)
		}
		lines = append(lines, line)
	}
	for _, p := range snapshot.Problems {
		lines = append(lines, map[bool]string{true: "warning ", false: "error "}[p.Warning]+p.String())
	}
	if snapshot.Partial {
		lines = append(lines, "partial")
	}
	return strings.Join(lines, "\n")
}

const esmBody = `{"Node": "n", "Address": "example.com", "NodeMeta": {"external-node": "true", "k": "v"},
	"ID": "40e4a748-2192-161a-0510-9bf59fe950b5",
	"Service": {"ID": "web1", "Service": "web", "Port": 80},
	"Checks": [{"Name": "http", "status": "passing", "Definition": {"http": "https://example.com", "interval": "30s"}}]}`

func TestExternalFiles(t *testing.T) {
	for title, test := range map[string]struct {
		External
		files []string
		want  string
	}{
		"a definition with its node": {
			files: []string{"node = \"n\"\naddress = \"10.0.0.1\"\nnode_meta { k = \"v\" }\n" + `service { name = "db", port = 1, check { tcp = "h:1", interval = "5s" } }`},
			want:  "0:4: db <node>:1 on n 10.0.0.1 map[k:v], service:db h:1 5s",
		},
		"the default node, and a body of the agent's API": {
			External: External{Node: "x"}, files: []string{`service { name = "a", address = "h" }`, `{"Name": "b", "Address": "h", "Port": 2}`},
			want: "0:1: a h:0 on x  map[]\n1:1: b h:2 on x  map[]",
		},
		"catalog/register": {
			files: []string{`{"Node": "n", "Address": "h", "Namespace": "prod", "Service": {"Service": "db", "ModifyIndex": 7},
				"Check": {"Node": "n", "CheckID": "c", "ServiceID": "db", "Output": "x", "Definition": {"TCP": "h:1", "Interval": 5000000000}}}`},
			want: "0:1: prod/db <node>:0 on n h map[], c h:1 5s",
		},
		"as for consul-esm": {
			files: []string{esmBody},
			want: `0:3: web1 <node>:80 on n example.com map[k:v], http https://example.com 30s
warning 0:2: ID is not written; the node keeps what it has
warning 0:4: a check without service_id would belong to the node; it is taken as one of service "web1"
warning 0:1: the node meta external-node is not written, since registrar runs the checks; take it out, or set catalog { checks = "esm" }`,
		},
		"with consul-esm": {
			External: External{Node: "x", ESM: true}, files: []string{`service { name = "a", address = "h" }`},
			want: "0:1: a h:0 on x  map[external-node:true]",
		},
		"one ID on two nodes, described elsewhere": {
			files: []string{
				`[{"node": "a", "service": {"name": "db"}}, {"node": "b", "service": {"name": "db"}}]`,
				`[{"node": "A", "address": "h1"}, {"node": "b", "address": "h2", "check": {"id": "c", "service_id": "db", "tcp": "h:1", "interval": "1s"}}]`,
			},
			want: "0:1: db <node>:0 on a h1 map[]\n0:1: db <node>:0 on b h2 map[], c h:1 1s",
		},
		"SkipNodeUpdate": {
			files: []string{`{"Node": "n", "Address": "h", "SkipNodeUpdate": true, "Service": {"Service": "db", "Port": 1}}`},
			want:  "0:1: db <node>:1 on n  map[]",
		},
		"no address": {
			files: []string{`{"Node": "n", "Service": {"Service": "db", "Port": 1}}`},
			want:  "0:1: db <node>:1 on n  map[]\nwarning 0:1: no file gives service \"db\" or its node \"n\" an address, so the catalog must have one for the node",
		},
		"a Lambda function": {
			files: []string{`{"Node": "lambdas", "SkipNodeUpdate": true, "NodeMeta": {"external-node": "true"}, "Service": {"Service": "resize"}}`},
			want:  "0:1: resize <node>:0 on lambdas  map[]",
		},
		"files that disagree": {
			files: []string{"node = \"n\"\naddress = \"h1\"\nnode_meta { k = \"1\", same = \"\" }\n" + `service { name = "db", address = "h" }`, "\nnode = \"n\"\naddress = \"h2\"\nnode_meta { k = \"2\" }"},
			want:  "0:4: db h:0 on n  map[same:]\nerror 1:2: node \"n\" has another address at 0:1\nerror 1:2: node \"n\" has another value for the meta k at 0:1\npartial",
		},
		"no node": {
			files: []string{`service { name = "db" }`},
			want:  "error 0:1: the file names no node; give it one, as in node = \"db1\", or set catalog { node } in the configuration\npartial",
		},
		"an empty name is not the default": {
			External: External{Node: "x"}, files: []string{"node = \"\"\n" + `service { name = "db" }`, `{"Node": null, "Service": {"Service": "db"}}`},
			want: "error 0:1: the node's name is empty\nerror 1:1: the node's name is empty\npartial",
		},
		"cut off after the node": {
			files: []string{"node = \"a\"\naddress = \"h\"\n", `{"Node": "b", "Service": null}`},
			want: `warning 0:1: no file has a service on node "a"; is this one cut off? Nothing is removed until it is filled or deleted, or says services = []
warning 1:1: no file has a service on node "b"; is this one cut off? Nothing is removed until it is filled or deleted, or says services = []
partial`,
		},
		"nodes that are empty on purpose": {
			External: External{Node: "x"},
			files:    []string{"node = \"a\"\nservices = []", "# nothing", `[{"node": "spare"}, {"node": "B", "address": "h"}]`, `node = "b", service { name = "db" }`},
			want:     "3:1: db <node>:0 on B h map[]",
		},
		"misspelt keys": {
			External: External{Node: "x"}, files: []string{"addrezs = \"h\"\nservices = []", "{\"Node\": \"n\",\n\"Service\": {\"Service\": \"db\",\n\"Prot\": 1}}", `node = 1`},
			want: `error 0:1: unknown top-level key "addrezs"; did you mean "address"?
error 1:3: service has the unknown key "Prot"; did you mean "port"?
error 2:1: file.node must be a string, not a number
partial`,
		},
		"a check that cannot be read keeps its service out, and no other": {
			files: []string{`[{"Node": "n", "Address": "h", "Service": {"Service": "db"},
				"Check": {"Node": "n", "CheckID": "c", "ServiceID": "db", "Definition": {"TCP": "h:1", "Intervall": "1s"}}},
				{"Node": "m", "Address": "h", "Service": {"Service": "db"}}]`},
			want: `0:3: db <node>:0 on m h map[]
error 0:2: check has the unknown key "Intervall"; did you mean "interval"?
error 0:1: service "db" is not registered or updated, since it may lack what is at 0:2
partial`,
		},
		"a check under a misspelt key, for a misspelt service, or in another file": {
			External: External{Node: "n"},
			files: []string{
				`{"Service": {"Service": "a"}, "Chekcs": []}`,
				`{"Service": {"Service": "b"}, "Check": {"CheckID": "c", "ServiceID": "bb", "Definition": {"TCP": "h:1"}}}`,
				`service { name = "c" }`, `check { id = "d", servce_id = "c", tcp = "h:1" }`,
			},
			want: `error 0:1: unknown top-level key "Chekcs"; did you mean "check"?
error 3:1: check has the unknown key "servce_id"; did you mean "service_id"?
error 1:1: check "c" is for service "/n/bb", which no readable file of this source declares
error 0:1: service "a" is not registered or updated, since it may lack what is at 0:1
error 1:1: service "b" is not registered or updated, since it may lack what is at 1:1
error 2:1: service "c" is not registered or updated, since it may lack what is at 3:1
partial`,
		},
		"a check with only a status is left to admission": {
			files: []string{`{"Node": "n", "Address": "h", "Service": {"Service": "db"}, "Check": {"Node": "n", "CheckID": "c", "ServiceID": "db", "Status": "passing"}}`},
			want:  "0:1: db <node>:0 on n h map[], c  ",
		},
		"the node and the datacenter in a service, as in Terraform": {
			External: External{Node: "x"},
			files: []string{
				`address = "h", service { name = "a", node = "n", datacenter = "dc1" }`,
				`node = "n", service { name = "b", node = "m" }`, `service { name = "c", node = "" }`, `node = "n", datacenter = "dc2", services = []`,
			},
			want: `0:1: a <node>:0 on n h map[]
error 1:1: node is "m" here and "n" elsewhere in the file; give each its own file
error 2:1: service.node must be a name
error 3:1: node "n" has another datacenter at 0:1
partial`,
		},
		"a check of the node": {
			files: []string{"{\"Node\": \"n\",\n\"Check\": {\"Name\": \"ping\", \"Definition\": {\"TCP\": \"h:1\"}}}"},
			want:  "error 0:2: a check without service_id belongs to the node, and registrar runs only those of services\npartial",
		},
		"something else": {
			External: External{Node: "x"}, files: []string{`{"error": "timeout"}`, `[7]`, `{"node": "n", "service": [7], "check": [7]}`},
			want: `error 0:1: this is an error message, not a service definition; has the program that wrote the file failed?
error 1:1: the file must hold an object, not a number
error 2:1: service must be an object, not a number
error 2:1: check must be an object, not a number
partial`,
		},
	} {
		if got := external(test.External, test.files...); got != test.want {
			t.Errorf("%s: got\n%s\nwant\n%s", title, got, test.want)
		}
	}
}

func FuzzExternal(f *testing.F) {
	f.Add(esmBody)
	f.Add(`node = "n", service { name = "db" }`)
	f.Fuzz(func(t *testing.T, content string) {
		for _, e := range Join(External{}.Parse("f", []byte(content), Limits{})).Entries {
			if e.Node == nil || e.Node.Name == "" {
				t.Errorf("%+v has no node", e)
			}
		}
	})
}
