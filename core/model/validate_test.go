package model_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func parse(t *testing.T, fields string) model.Service {
	s := model.Service{Name: "web"}
	testenv.Must(t, json.Unmarshal([]byte("{"+fields+"}"), &s))
	return s.WithDefaults()
}

func manyMeta(n int) string {
	var pairs []string
	for i := range n {
		pairs = append(pairs, fmt.Sprintf(`"k%d":""`, i))
	}
	return `"meta":{` + strings.Join(pairs, ",") + "}"
}

func TestValidateRefuses(t *testing.T) {
	for fields, want := range map[string]string{
		`"name":""`:                     "name is required",
		`"id":"/a"`:                     "never deregister",
		`"id":"a//b"`:                   "never deregister",
		`"id":"a/../b"`:                 "never deregister",
		`"id":"a\u00a0b"`:               "never deregister",
		`"id":"Consul"`:                 "reserved",
		`"kind":"proxy"`:                "not one of",
		`"port":70000`:                  "port 70000",
		`"port":-1`:                     "port -1",
		`"address":"0.0.0.0"`:           "wildcard",
		`"address":"[::]"`:              "wildcard",
		`"address":"10.0.0.5:80"`:       "neither",
		`"address":"10.0.0.256"`:        "neither",
		`"meta":{"a.b":""}`:             `key "a.b"`,
		`"meta":{"consul-x":""}`:        "reserved for Consul",
		`"meta":{"Registrar-owner":""}`: "marks",
		`"tags":["registrar-owner=x"]`:  "marks",
		`"weights":{}`:                  "passing must be",
		`"proxy":{}`:                    "Consul would drop it",
		`"kind":"connect-proxy"`:        "destination_service_name",
		manyMeta(63):                    "leaves 62",
		manyMeta(62) + `,"enable_tag_override":true`:                                       "leaves 61",
		`"meta":{"k":"` + strings.Repeat("é", 257) + `"}`:                                  "514 bytes",
		`"tagged_addresses":{"lan":{"address":"0.0.0.0"}}`:                                 `tagged address "lan"`,
		`"connect":{"sidecar_service":{"id":"x"}}`:                                         "cannot set an id",
		`"connect":{"sidecar_service":{"port":70000}}`:                                     "sidecar_service: port",
		`"connect":{"sidecar_service":{"proxy":{"upstreams":[{"destination_name":"a"}]}}}`: "local_bind_port",
		`"checks":[{}]`:                                              "is required",
		`"checks":[{"ttl":"often"}]`:                                 "not a duration",
		`"checks":[{"ttl":"1s","interval":"1s"}]`:                    "cannot have an interval",
		`"checks":[{"ttl":"1s","status":"ok"}]`:                      `status "ok"`,
		`"checks":[{"ttl":"1s","type":"http"}]`:                      "make it a ttl check",
		`"checks":[{"ttl":"1s","id":"/c"}]`:                          "never deregister",
		`"checks":[{"ttl":"1s","id":"_service_maintenance:web"}]`:    "reserved",
		`"checks":[{"ttl":"1s","notes":"[registrar:v1:ttl:00]"}]`:    "marks",
		`"checks":[{"tcp":"a:1"}]`:                                   "needs an interval",
		`"checks":[{"tcp":"::1:80","interval":"1s"}]`:                "brackets",
		`"checks":[{"tcp":"a:5432 ","interval":"1s"}]`:               "neither a number nor a name",
		`"checks":[{"tcp":"a:5432x","interval":"1s"}]`:               "neither a number nor a name",
		`"checks":[{"http":"a/health","interval":"1s"}]`:             "http://",
		`"checks":[{"http":"http://a","tcp":"a:1","interval":"1s"}]`: "two checks",
		`"checks":[{"id":"c","ttl":"1s"},{"id":"C","ttl":"1s"}]`:     "without case",
	} {
		testenv.WantError(t, parse(t, fields).Validate(), want)
	}
}

func TestValidateAccepts(t *testing.T) {
	for _, fields := range []string{
		`"id":"_a/b c%2F?#:+@é/"`, `"name":"Bad Name_!"`, `"address":"fe80::1%eth0"`, `"address":"my_host.example."`,
		`"tags":["registrar-demo",""]`, `"weights":{"passing":1}`, manyMeta(62), `"connect":{"sidecar_service":{}}`,
		`"checks":[{"tcp":":ssh","interval":"1ms"},{"alias_service":"db"},{"grpc":"a:1/svc","interval":"1s"}]`,
	} {
		if err := parse(t, fields).Validate(); err != nil {
			t.Errorf("%s: %v", fields, err)
		}
	}
}

func TestSecretsAreNotShown(t *testing.T) {
	s := parse(t, `"checks":[{"http":"https://u:hunter2@a/","header":{"Authorization":["hunter2"]}}],"connect":{"sidecar_service":{}}`)
	s.Token = "hunter2"
	asJSON, _ := json.Marshal([]any{s.WithDefaults().Redacted(), s.Ref(), model.Diff(service("web"), s)})
	if shown := fmt.Sprintf("%s %v %#v %q", asJSON, s.Ref(), s.Ref(), s.Token); strings.Contains(shown, "hunter2") {
		t.Error(shown)
	}
}

// Later releases must read these, and must not rewrite a service only to change them.
func TestVersion1OfTheMarks(t *testing.T) {
	agent := providertest.NewFake()
	providertest.Apply(t, agent, core.Options{}, parse(t, `"tags":["a"],"enable_tag_override":true,"connect":{"sidecar_service":{}},"checks":[{"ttl":"30s","notes":"mine"}]`))
	web, checks, _ := agent.Service("web")
	sidecar, _, _ := agent.Service("web-sidecar-proxy")
	want := "map[registrar-owner:default registrar-source:files registrar-state:v1,tags:0eb5b8d6f81b] " +
		"map[registrar-owner:default registrar-source:files registrar-state:v1,sidecar,hidden:d1b4188c53be] mine [registrar:v1:ttl:b8e043b22e69]"
	if got := fmt.Sprint(web.Meta, " ", sidecar.Meta, " ", checks[0].Notes); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func service(name string) model.Service {
	return model.Service{ID: name, Name: name, Address: "192.0.2.1", Port: 80}
}
