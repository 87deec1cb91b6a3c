package definition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func read(origin, content string) model.Snapshot {
	return Join(Parse(origin, []byte(content), Limits{}))
}

// outline gives each service as "id[check ID=name ...]", then each problem.
func outline(snapshot model.Snapshot) string {
	var parts []string
	for _, entry := range snapshot.Entries {
		for s := &entry.Service; s != nil; s = s.Sidecar() {
			var checks []string
			for _, c := range s.Checks {
				checks = append(checks, strings.TrimSuffix(c.ID+"="+c.Name, "="))
			}
			parts = append(parts, fmt.Sprint(s.ID, checks))
		}
	}
	for _, p := range snapshot.Problems {
		parts = append(parts, map[bool]string{false: "error ", true: "warning "}[p.Warning]+p.String())
	}
	return strings.Join(parts, " ")
}

func TestForms(t *testing.T) {
	const node = "a check without service_id belongs to the node; it is left to the agent"
	for _, tc := range []struct{ content, want string }{
		{`service { name = "a" } service = { name = "b" } service = [{ name = "c" }]`, "a[] b[] c[]"},
		{`services { name = "a" } services = { name = "b" } "services" = [{ name = "c" }, { id = "d", name = "c" },]`, "a[] b[] c[] d[]"},
		{`{"service": {"name": "a"}, "service": [{"name": "b"}], "Services": {"name": "c"}, "services": null}`, "a[] b[] c[]"},
		{`[{"service": {"name": "a"}}, {"Name": "b"}]`, "a[] b[]"},
		{"# only a comment\n", ""},
		{"{}", ""},

		{`service { name = "a" check { ttl = "1s" } }`, "a[service:a]"},
		{`service { name = "a" checks = { ttl = "1s" } check = {} }`, "a[service:a]"},
		{`service { name = "a" check { name = "x" } check = [{ name = "y" }] }`, "a[service:a:1=x service:a:2=y]"},
		{`service { name = "a" check { name = "x" } checks { name = "y" } checks = [{ check_id = "z" }] }`, "a[service:a:1=y z service:a:3=x]"},
		{`{"Name": "a", "Checks": [{"Name": "y"}], "Check": {"Name": "x"}}`, "a[service:a:1=x service:a:2=y]"},
		{`service { name = "a" check { service_id = "a" token = "" ttl = "1s" } }`, "a[service:a]"},
		{`service { name = "a" check { service_id = "b" } }`, `a[service:a] warning f:1: service_id "b" is not used; a check inside service "a" belongs to it`},
		{`service { name = "a" check { token = "t" } }`, "a[service:a] warning f:1: service.check.token is not used; a check is registered with its service's token"},

		{`check { name = "x" service_id = "a" } service { name = "a" check { ttl = "1s" } } checks = [{ id = "y", ServiceID = "a" }]`, "a[service:a x=x y]"},
		{`service { name = "a" connect { sidecar_service {} } } check { id = "x" service_id = "a-sidecar-proxy" }`, "a[] a-sidecar-proxy[x]"},
		{`service { name = "a" } check { id = "x" service_id = "a" token = "t" }`, `a[x] warning f:1: the token of check "x" is not used; a check is registered with its service's`},
		{`service { name = "a" } check { name = "disk" args = ["df"] }`, "a[] warning f:1: " + node},
		{`{"check": {"name": "disk", "service_id": null}}`, "warning f:1: " + node},
		{`{"Name": "disk", "TTL": "1s"}`, "warning f:1: " + node},
		{"service { name = \"a\"\nname = \"b\" }", "error f:2: service.name is set twice, so the value of line 1 would be dropped"},
		{"service { name = \"a\" meta { k = \"1\" }\nmeta { k = \"2\" } }", "error f:2: service.meta.k is set twice, so the value of line 1 would be dropped"},
		{"service { name = \"a\" weights { passing = 2 }\nweights { passing = 3 } }", "error f:2: service.weights.passing is set twice, so the value of line 1 would be dropped"},
		{"{\"Name\": \"a\", \"Meta\": {\"k\": \"1\",\n\"k\": \"2\"}} ", "error f:2: service.Meta.k is set twice, so the value of line 1 would be dropped"},
		{`service { name = "a" meta { k = "1" } meta { K = "2" } check { ttl = "1s" } check { ttl = "2s" } }`, "a[service:a:1 service:a:2]"},

		{`server = true datacenter = "dc1" ports { http = 8500 } addresses { http = "0.0.0.0" } connect { enabled = true } node_meta { a = "b" }
		  tagged_addresses { lan = "10.0.0.1" } segments = [] peering {} cache {} locality {} partition = "p" serf_lan = "10.0.0.1" check_update_interval = "1m"
		  watches = [{ type = "service", service = "b" }] service { name = "a" }`, "a[]"},
	} {
		if got := outline(read("f", tc.content)); got != tc.want {
			t.Errorf("%s\n got %s\nwant %s", tc.content, got, tc.want)
		}
	}
}

func TestJoinAcrossFilesLeavesThemUnchanged(t *testing.T) {
	files := []File{
		Parse("a.json", []byte(`{"Name": "x", "ServiceID": "web", "TTL": "1s"}`), Limits{}),
		Parse("b.hcl", []byte(`service { name = "web" }`), Limits{}),
	}
	for range 2 {
		if got := outline(Join(files...)); got != "web[x=x]" {
			t.Fatal(got)
		}
	}
}

func TestValues(t *testing.T) {
	config := func(config map[string]any) model.Service { return model.Service{Proxy: &model.Proxy{Config: config}} }
	for content, want := range map[string]model.Service{
		`service { name = "a" port = 0x50 tags = ["${HOME}", "%{x}"] meta { "a.b" = "c" } meta = { d = "e" } }`: {
			Port: 80, Tags: []string{"${HOME}", "%{x}"}, Meta: map[string]string{"a.b": "c", "d": "e"}},
		`{"service": {"name": "a", "port": 80.0, "tags": ["a\/b"], "meta": [{"Key_A": "v"}], "enableTagOverride": true}}`: {
			Port: 80, Tags: []string{"a/b"}, Meta: map[string]string{"Key_A": "v"}, EnableTagOverride: true},
		`service { name = "a" tagged_addresses "wan" { port = 1 } }`: {TaggedAddresses: map[string]model.TaggedAddress{"wan": {Port: 1}}},
		`service { name = "a" weights { passing = 5 } }`:             {Weights: &model.Weights{Passing: 5, Warning: 1}},
		`{"Name": "a", "Weights": {"Passing": 5}}`:                   {Weights: &model.Weights{Passing: 5}},
		`{"Name": "a", "Check": {"TCP": "h:1", "Interval": 10000000000, "TTL": 0}}`: {
			Checks: []model.Check{{TCP: "h:1", Interval: "10s"}}},
		"service { name = \"a\" check { body = <<EOF\r\nx\r\nEOF\r\n} }": {Checks: []model.Check{{Body: "x\n"}}},
		`service { name = "a" proxy { config { a { x = 1 } l = [true, "s"] } } }`: config(map[string]any{
			"a": map[string]any{"x": 1.0}, "l": []any{true, "s"}}),
		`service { name = "a" proxy { config { a { x = 1 } a { x = 2 } a {} } } }`: config(map[string]any{
			"a": []any{map[string]any{"x": 1.0}, map[string]any{"x": 2.0}, map[string]any{}}}),
	} {
		want.Name = "a"
		wantSnapshot := model.Snapshot{Entries: []model.Entry{{Service: want.WithDefaults(), Origin: "f", Line: 1}}}
		if diff := cmp.Diff(wantSnapshot, read("f", content)); diff != "" {
			t.Errorf("%s\n%s", content, diff)
		}
	}
}

func TestErrors(t *testing.T) {
	for _, tc := range []struct{ content, want string }{
		{"service { name = \"a\" }\nservice {\n name = \"b\"\n prot = 1\n}", `a[] error f:4: service has the unknown key "prot"; did you mean "port"?`},
		{"\nservce { name = \"a\" }", `f:2: unknown top-level key "servce"; did you mean "service"?`},
		{`{"cheks": []}`, `did you mean "checks"?`},
		{"service { name = \"a\" }\nweights { passing = 2 }", `f:2: "weights" stands outside any service`},
		{`{"name": "a", "port": 80, "interval": "1s"}`, `unknown key "interval"`},
		{`service { name = "a" check_id = "b" }`, `unknown key "check_id"`},
		{`service { name = "a" check { script = "true" } }`, "replaced it with args"},
		{`service { port = 1 }`, "service has no name"},
		{`service { name = "a" port = "80" }`, "service.port must be a number, not a string"},
		{`service { name = "a" port = 1.5 }`, "service.port must be a whole number"},
		{`service { name = "a" port = 99999999999999999999 }`, "a number is out of range"},
		{`service { name = "a" tags = "x" }`, "service.tags must be a list, not a string"},
		{`service { name = "\xff" }`, "not valid UTF-8"},
		{`service { name = "a" proxy { config { a = ["\xff"] } } }`, "not valid UTF-8"},
		{`{"Name": "a", "Proxy": {"Config": {"a": 1e999}}}`, "too large a number"},
		{`{"Name": "a", "Tags": [null]}`, "holds a null"},
		{`check { id = "x" service_id = "gone" }`, `is for service "gone"`},
		{`check { id = "x" service = "a" }`, `unknown key "service"`},
		{`check { service_id = "a" }`, "needs a name or an id"},
		{"datacenter \"dc1\"\nservice { name = \"a\" }", `f:1: not HCL: a key needs "="`},
		{"service {\n name = \"a\"\n port\n}\n", `f:3: not HCL: a key needs "="`},
		{"service { name = \"a\" }\n}", `f:2: not HCL: this "}" closes nothing`},
		{"service {\n name = \"a\"\n port =\n}", "f:3: a value is missing"},
		{"{\n\"Name\": \"a\",\n}", "f:3: not JSON"},
		{"{\n\"Name\": \"a\"\n\"Port\": 1}", "f:3: not JSON"},
		{"{\"Name\": \"a\"}\n{\"Name\": \"b\"}", "f:2: more follows"},
		{"[null]", "must hold an object, not null"},
		{"\n# caf\xe9", "f:2: this line is not text in UTF-8"},

		{`service { name = "a" token = SECRET }`, "a string needs double quotes"},
		{`service { name = "a" token "SECRET" }`, "not HCL"},
		{`token "SECRET"`, `a key needs "="`},
		{`service { name = "a" token "SECRET" = 1 }`, `a key needs "="`},
		{`service { name = "a" token = "SECRET\400" }`, "not HCL"},
		{`service { name = "a" check { header { A = "SECRET" } } }`, "must be a list"},
		{`service { name = "a" check { header { A = [SECRET] } } }`, "not HCL"},
		{`{"Name": "a", "Token": SECRET}`, "not JSON"},
	} {
		snapshot := read("f", tc.content)
		if got := outline(snapshot); !snapshot.Partial || !strings.Contains(got, tc.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s\n got %s\nwant %s", tc.content, got, tc.want)
		}
	}
}

var samples = map[string]string{
	"f.hcl": `service {
  name = "web" // the shop
  port = 8080
  tags = ["café", "😀"]
  /* health */
  checks = [{ ttl = "10s", notes = <<EOF
two
lines
EOF
  }]
}
`,
	"f.JSON": `{
  "service": {"name": "web", "port": 8080, "tags": ["café", "😀"],
    "checks": [{"ttl": "10s", "notes": "two\nlines\n"}]}
}
`,
}

// encodings returns text as editors and shells save it.
func encodings(t testing.TB, text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	all := map[string]string{"plain": text, "BOM": "\ufeff" + text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r")}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		testenv.Must(t, err)
		all[fmt.Sprint("UTF-16 ", order)] = encoded
	}
	return all
}

func TestEncodingsWholeAndCutOffAtEveryByte(t *testing.T) {
	want := model.Service{Name: "web", Port: 8080, Tags: []string{"café", "😀"}, Checks: []model.Check{{TTL: "10s", Notes: "two\nlines\n"}}}.WithDefaults()
	for origin, text := range samples {
		for name, content := range encodings(t, text) {
			for end := range len(content) + 1 {
				got := read(origin, content[:end])
				whole := len(got.Entries) == 1 && len(got.Problems) == 0 && cmp.Equal(got.Entries[0].Service, want)
				reported := len(got.Entries) == 0 && len(got.Problems) == 1 && got.Problems[0].Line > 0 && (got.Partial || end <= 3)
				if !whole && (end == len(content) || !reported) {
					t.Errorf("%s as %s, %d of %d bytes: %s", origin, name, end, len(content), outline(got))
				}
			}
		}
	}
}

func TestLimits(t *testing.T) {
	nested := func(start, open, end string, n int) string {
		return start + strings.Repeat(open, n) + strings.Repeat(end, n)
	}
	const deep = "error f:1: nested deeper than the limit (limits.nesting) of 64 levels"
	for _, tc := range []struct {
		content string
		limits  Limits
		want    string
	}{
		{`service { name = "a" }`, Limits{Bytes: 22, Nesting: 2}, "a[]"},
		{`service { name = "a" }`, Limits{Bytes: 21}, "error f: the file is larger than the limit (limits.file_size) of 21 bytes"},
		{nested("watches = ", "[", "]", 63), Limits{}, ""},
		{nested("a = ", "[", "]", 64), Limits{}, deep},
		{nested(`{"watches": `, "[", "]", 63) + "}", Limits{}, ""},
		{nested(`{"a": `, "[", "]", 64) + "}", Limits{}, deep},
		{nested("", "a {", "}", 1<<20), Limits{}, deep},
		{strings.Repeat("a ", 1000) + "{}", Limits{}, deep},
	} {
		if got := outline(Join(Parse("f", []byte(tc.content), tc.limits))); got != tc.want {
			t.Errorf("%.40s: got %q, want %q", tc.content, got, tc.want)
		}
	}

	flood := read("f", strings.Repeat("check {}\n", 500)+strings.Repeat("service {}\n", 500))
	if n := len(flood.Problems); n != 202 || !flood.Partial || !strings.Contains(flood.Problems[n-1].Message, "only the first 100") {
		t.Errorf("%d problems, the last %v", n, flood.Problems[n-1])
	}
}
