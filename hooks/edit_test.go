package hooks_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// edits maps an answer to the changes that it makes to web.
var edits = map[string]string{
	`{"set": {"port": 80, "meta": {}}}`:                                           ``,
	`{"set": {"address": null, "meta": {"team": null, "a": "b"}}}`:                `/address="" /meta/a="b" /meta/team=null`,
	`{"set": {"tags": ["z", "a"]}, "remove_tags": ["z"], "add_tags": ["z", "a"]}`: `/tags=["a","z"]`,
	`{"set": {"tags": null}}`:                                                     `/tags=[]`,
	`{"set": {"checks": {"http": {"timeout": "2s"}}}}`:                            `/checks/http/timeout="2s"`,
	`{"set": {"checks": {"run": null, "absent": null}}}`:                          `/checks/run=null`,
	`{"set": {"checks": {"run": {"interval": "5s"}}}}`:                            `/checks/run/interval="5s"`,
	`{"set": {"checks": {"beat": {"id": "beat", "ttl": "5s"}}}}`:                  `/checks/web:beat={"id":"web:beat","ttl":"5s","type":"ttl"}`,
	`{"set": {"checks": {"http": {"http": null, "tcp": "h:1"}}}}`:                 `/checks/http/http=null /checks/http/tcp="h:1" /checks/http/type="tcp"`,
}

// refusals maps an answer to a part of the error that it causes.
var refusals = map[string]string{
	`{"set": []}`:                                                "set must be an object",
	`{"deny": []}`:                                               "other phase",
	`{"add_tags": [1]}`:                                          "must be a string",
	`{"set": {"id": "db"}}`:                                      "cannot change the service's id",
	`{"set": {"Port": 1}}`:                                       `unknown field "Port"`,
	`{"set": {"token": "t"}}`:                                    `unknown field "token"`,
	`{"set": {"port": "1"}}`:                                     "set.port must be a number",
	`{"set": {"port": 1.5}}`:                                     "whole number",
	`{"set": {"port": 70000}}`:                                   "after edits by h",
	`{"set": {"tags": [null]}}`:                                  "set.tags[0] must be a string",
	`{"set": {"meta": {"registrar-owner": "me"}}}`:               "reserved",
	`{"add_tags": ["registrar-owner=me"]}`:                       "reserved",
	`{"set": {"checks": []}}`:                                    "keyed by check ID",
	`{"set": {"checks": null}}`:                                  "keyed by check ID",
	`{"set": {"checks": {"http": {"id": "x"}}}}`:                 "cannot change a check's id",
	`{"set": {"checks": {"http": {"intervall": "1s"}}}}`:         `unknown field "intervall"`,
	`{"set": {"checks": {"x": {"args": ["true"]}}}}`:             "command",
	`{"set": {"checks": {"run": {"args": ["false"]}}}}`:          "command",
	`{"set": {"checks": {"run": {"docker_container_id": "c"}}}}`: "command",
	`{"set": {"connect": {"sidecar_service": {"port": 1}}}}`:     "sidecar_service",
}

func TestEdits(t *testing.T) {
	for answer, want := range edits {
		submitted := web()
		d := admit(t, submitted, hooks.Hook{Name: "h", Mutator: says(answer)})
		var changes []string
		for _, c := range d.Changes {
			changes = append(changes, fmt.Sprintf("%s=%s", c.Path, c.To))
		}
		equal(t, answer, d.Reason()+strings.Join(changes, " "), want)
		equal(t, "the submitted service", submitted, web())
	}
}

func TestRefusedEdits(t *testing.T) {
	for answer, want := range refusals {
		d := admit(t, web(), hooks.Hook{Name: "h", Mutator: says(answer)})
		equal(t, answer, d.Verdict, model.Error)
		testenv.WantText(t, d.Reason(), want)
	}
	d := admit(t, withSidecar(web()), hooks.Hook{Name: "h", Mutator: says(`{"set": {"connect": null}}`)})
	testenv.WantText(t, d.Reason(), "cannot edit connect.sidecar_service")
}

func TestMayChange(t *testing.T) {
	for _, tc := range []struct{ fields, set, refused string }{
		{"tags", `{"tags": [], "port": 80}`, ""},
		{"tags", `{"port": 81}`, "port"},
		{"", `{"tags": []}`, "tags"},
		{"meta.team", `{"meta": {"team": "x"}}`, ""},
		{"meta.team", `{"meta": {"teams": "x"}}`, "meta.teams"},
		{"checks", `{"checks": {"run": null}}`, ""},
		{"tagged_addresses.wan", `{"tagged_addresses": {"wan": {"address": "10.0.0.9"}}}`, ""},
		{"tagged_addresses.wan", `{"tagged_addresses": {"wan": {}, "lan": {}}}`, "tagged_addresses.lan"},
	} {
		settings := hooks.Settings{MayChange: append([]string{}, strings.Fields(tc.fields)...)}
		d := admit(t, web(), hooks.Hook{Name: "h", Settings: settings, Mutator: says(`{"set": ` + tc.set + `}`)})
		want := ""
		if tc.refused != "" {
			want = fmt.Sprintf("h: it changed %s, but may_change allows only [%s]", tc.refused, tc.fields)
		}
		equal(t, tc.set, d.Reason(), want)
	}
}

// fill gives every field of the model a value that is not its zero.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int:
		v.SetInt(7)
	case reflect.Float64:
		v.SetFloat(0.5)
	case reflect.Interface:
		v.Set(reflect.ValueOf(json.Number("9007199254740993")))
	case reflect.Pointer:
		if v.Type() != reflect.TypeFor[*model.Service]() {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Map:
		item := reflect.New(v.Type().Elem()).Elem()
		fill(item)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("key"), item)
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	}
}

func TestEveryFieldSurvivesAnEdit(t *testing.T) {
	var submitted, want model.Service
	for _, s := range []*model.Service{&submitted, &want} {
		fill(reflect.ValueOf(s).Elem())
		s.Checks[0].Type = model.CheckDocker
	}
	want.Port, want.Checks[0].Notes = 8, "edited"
	d := admit(t, submitted, hooks.Hook{Name: "h", Mutator: says(`{"set": {"port": 8, "checks": {"x": {"notes": "edited"}}}}`)})
	equal(t, "service", d.Service, want)
}

// FuzzAnswer holds that no answer panics, and that none gets a hook out of its confinement.
func FuzzAnswer(f *testing.F) {
	for _, table := range []map[string]string{edits, refusals} {
		for answer := range table {
			f.Add(answer)
		}
	}
	f.Add(`{"deny": [{"msg": "m"}], "reject_checks": [{"id": "run", "reason": "r"}]}`)
	f.Fuzz(func(t *testing.T, answer string) {
		for _, hook := range []hooks.Hook{{Name: "h", Mutator: says(answer)}, {Name: "h", Validator: says(answer)}} {
			submitted := web()
			d := admit(t, submitted, hook)
			equal(t, "the submitted service", submitted, web())
			if strings.Contains(d.Reason(), "h: it panicked") && !strings.Contains(answer, "panicked") {
				t.Fatal(d.Reason())
			}
			if d.Verdict != model.Allow {
				continue
			}
			testenv.Must(t, d.Service.Validate())
			newCommand := slices.ContainsFunc(d.Service.Checks, func(c model.Check) bool {
				return c.DockerContainerID+c.Shell != "" || len(c.Args) > 0 && (c.ID != "run" || !slices.Equal(c.Args, []string{"true"}))
			})
			if d.Service.ID != "web" || d.Service.Token != "" || d.Service.Sidecar() != nil || newCommand {
				t.Fatalf("allowed %+v", d.Service)
			}
		}
	})
}
