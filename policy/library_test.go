package policy_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

func library(t *testing.T, name, parameters string) policy.Options {
	var p params
	testenv.Must(t, json.Unmarshal([]byte(parameters), &p))
	return policy.Options{Policies: map[string]policy.Config{name: {Params: p}}}
}

func TestLibraryThroughTheChain(t *testing.T) {
	// service is laid over web. A want that ends in a space is a prefix.
	for _, tc := range []struct{ policy, params, service, version, want string }{
		{"naming", `{}`, `{}`, "", `allow`},
		{"naming", `{}`, `{"name": "My_App"}`, "", `deny naming: name "My_App" does not match `},
		{"naming", `{"max_length": 2}`, `{}`, "", `deny naming: name "web" has 3 characters; shorten it to at most 2`},
		{"naming", `{"rewrite": true}`, `{"name": "My_App", "connect": {"sidecar_service": {}}}`, "", `allow /name="my-app" /connect/sidecar_service/name="my-app-sidecar-proxy"`},
		{"tags", `{"lowercase": true, "remove": ["tmp*"], "add": ["Z"], "from_meta": {"team": "t="}}`,
			`{"tags": ["B", "TMP", "urlprefix-/A", "traefik.A=B"], "meta": {"team": "X"}}`, "", `allow /tags=["b","urlprefix-/A","traefik.A=B","t=x","z"]`},
		{"tags", `{"remove": ["*"], "required": ["v*"]}`, `{}`, "", `deny /tags=[] tags: a tag "v*" is required; add one`},
		{"meta", `{"required": ["tier"], "defaults": {"tier": "2"}, "allowed": {"tier": ["1", "2"]}}`, `{}`, "", `allow /meta/tier="2"`},
		{"meta", `{"allowed": {"tier": ["1", "2"]}}`, `{"meta": {"tier": "3"}}`, "", `deny meta: meta tier is "3"; use one of 1, 2`},
		{"addresses", `{}`, `{"address": "::1"}`, "", `deny addresses: address ::1 is loopback, `},
		{"addresses", `{"allowed_cidrs": ["fd00::/8"]}`, `{}`, "", `deny addresses: address 10.0.0.5 is not allowed; use one in fd00::/8`},
		{"addresses", `{"allowed_cidrs": ["10.0.0.0/8"], "allowed_hosts": ["*.Example"]}`, `{"address": "db.EXAMPLE"}`, "", `allow`},
		{"addresses", `{"rewrite": {"10.0.0.0/8": "192.0.2.1", "10.0.0.0/28": "203.0.113.16/28"}, "move_checks": true}`, `{}`, "",
			`allow /address="203.0.113.21" /checks/c/http="http://203.0.113.21:80/up"`},
		{"addresses", `{"rewrite": {"10.0.0.5": "2001:db8::5"}, "move_checks": true}`, `{}`, "", `allow /address="2001:db8::5" /checks/c/http="http://[2001:db8::5]:80/up"`},
		{"addresses", `{"rewrite": {"fd00::/64": "2001:db8:0:1::/64"}}`, `{"address": "fd00::a:5"}`, "", `allow /address="2001:db8:0:1::a:5"`},
		{"checks", `{}`, `{"connect": {"sidecar_service": {}}}`, "", `allow`},
		{"checks", `{"add_default": "tcp"}`, `{"checks": []}`, "",
			`allow /checks/web:default={"id":"web:default","interval":"10s","tcp":"10.0.0.5:80","timeout":"2s","type":"tcp"}`},
		{"checks", `{"own_address": true}`, `{"address": "10.0.0.6"}`, "", `deny checks: check "c": it probes 10.0.0.5, not the service; point it at 10.0.0.6`},
		{"checks", `{"max_interval": "5s", "action": "reject"}`, `{}`, "", `deny rejected c: interval is 10s; lower it to at most 5s checks: the service has no health check; `},
		{"compat", `{}`, `{"checks": [{"tls_skip_verify": true}]}`, "0.7.1", `allow rejected c: tls_skip_verify needs Consul 0.7.2 `},
		{"compat", `{}`, `{"checks": [{"tls_skip_verify": true}]}`, "0.7.2", `allow`},
		{"compat", `{}`, `{"meta": {"a": "b"}}`, "1.0.6", `deny compat: meta needs Consul 1.0.7 `},
		{"compat", `{}`, `{"meta": {"a": "b"}}`, "", `allow`},
	} {
		s := web()
		testenv.Must(t, json.Unmarshal([]byte(tc.service), &s))
		got := judge(t, library(t, tc.policy, tc.params), s, tc.version)
		if got != tc.want && (!strings.HasSuffix(tc.want, " ") || !strings.HasPrefix(got, tc.want)) {
			t.Errorf("%s %s on %s:\n got %s\nwant %s", tc.policy, tc.params, tc.service, got, tc.want)
		}
	}
}

func TestBadParameters(t *testing.T) {
	for _, tc := range []struct{ policy, params, want string }{
		{"nameing", `{}`, `policy "nameing" is configured but does not exist; did you mean "naming"?`},
		{"naming", `{"patern": "x"}`, `no parameter "patern" in its defaults; did you mean "pattern"?`},
		{"naming", `{"max_length": "9"}`, "must be of type number, not string"},
		{"naming", `{"pattern": "("}`, "not a regular expression"},
		{"tags", `{"required": [1]}`, "required must hold only strings"},
		{"tags", `{"from_probe": ["role"]}`, "must be of type object, not array"},
		{"tags", `{"from_probe": {"200": "primary"}}`, `from_probe.200 must be an object of tags, such as {"200" = "primary"}`},
		{"tags", `{"from_probe": {"role": {"200": true}}}`, "from_probe.role must be an object of tags"},
		{"tags", `{"from_probe": {"role": {"t\n": "replica"}}}`, `from_probe.role: "t\n" matches nothing`},
		{"tags", `{"from_probe": {"role": {"200": "primary"}}, "allowed_patterns": ["^v"]}`, `from_probe.role gives the tag "primary", which`},
		{"meta", `{"allowed": {"tier": [1]}}`, "allowed.tier must hold only strings"},
		{"meta", `{"allowed": {"tier": "1"}}`, "allowed.tier must be a list"},
		{"addresses", `{"allowed_cidrs": ["10.0.0.1"]}`, "is not a CIDR"},
		{"addresses", `{"rewrite": {"10.0.0.0/8": "192.0.2.0/24"}}`, "same family and size"},
		{"checks", `{"default_interval": ""}`, "default_interval must be a duration"},
	} {
		_, err := policy.Load(t.Context(), library(t, tc.policy, tc.params))
		testenv.WantError(t, err, tc.want)
	}
}

func TestWhichPoliciesReadOnlyWhatTheCatalogShows(t *testing.T) {
	for _, tc := range []struct {
		policy, params string
		want           bool
	}{
		{"naming", `{"rewrite": true}`, true}, {"tags", `{"forbidden": ["x"]}`, true}, {"meta", `{"required": ["x"]}`, true},
		{"routes", `{"hosts": {"a": ["a"]}}`, true}, {"checks", `{}`, false}, {"compat", `{}`, false},
		{"addresses", `{}`, false}, {"ownership", `{"teams": {"a": {"names": ["a"]}}}`, false},
	} {
		loaded, err := policy.Load(t.Context(), library(t, tc.policy, tc.params))
		testenv.Must(t, err)
		i := slices.IndexFunc(loaded, func(h hooks.Hook) bool { return h.Name == tc.policy })
		if loaded[i].ReadsOnlyListing != tc.want {
			t.Errorf("%s: ReadsOnlyListing is not %t", tc.policy, tc.want)
		}
	}
}
