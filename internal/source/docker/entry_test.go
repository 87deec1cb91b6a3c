package docker

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const bridged = `{
	"Id": "c0", "Name": "/app", "State": {"Running": true}, "HostConfig": {"NetworkMode": "default"},
	"Config": {"Image": "example.com:5000/shop/web:1.2"},
	"NetworkSettings": {
		"Ports": {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": "8080"}, {"HostIp": "::", "HostPort": "8081"}], "9000/tcp": null},
		"Networks": {"bridge": {"IPAddress": "172.17.0.2", "GlobalIPv6Address": "fd00::2"}}}}`

// snapshotOf lays inspect data over the bridged container, and gives it variables.
func snapshotOf(t *testing.T, opts Options, inspect string, env ...string) model.Snapshot {
	opts.Hostname, opts.Host = "host", "unix://unused"
	s, err := New(opts, time.Hour)
	testenv.Must(t, err)
	s.hostIP = func() string { return "192.0.2.1" }
	r := &record{}
	for _, layer := range []string{bridged, "{" + inspect + "}"} {
		testenv.Must(t, json.Unmarshal([]byte(layer), &r.InspectResponse))
	}
	r.Config.Env, r.imageName, s.containers[r.ID] = env, lastName(r.Config.Image), r
	return s.snapshot(false)
}

func describe(snapshot model.Snapshot) string {
	var lines []string
	for _, entry := range snapshot.Entries {
		s := entry.Service
		line := fmt.Sprint(s.ID, " ", s.Name, " ", s.Endpoint())
		if len(s.Tags)+len(s.Meta) > 0 {
			line += fmt.Sprintf(" %q %v", s.Tags, s.Meta)
		}
		for _, c := range s.Checks {
			c.ID = ""
			data, _ := json.Marshal(c)
			line += " " + strings.NewReplacer(`"id":"",`, "", `"type":"",`, "", `"`, "").Replace(string(data))
		}
		lines = append(lines, line)
	}
	for _, p := range snapshot.Problems {
		lines = append(lines, p.String())
	}
	return strings.Join(lines, "; ")
}

func TestLabels(t *testing.T) {
	const (
		web     = "host:app:80 web 192.0.2.1:8080"
		leftOut = "; container app: variables are left out of meta, since meta_from_env does not name them: "
		three   = `"NetworkSettings": {"Ports": {"53/tcp": [{"HostPort": "1"}], "53/udp": [{"HostIp": "192.0.2.9", "HostPort": "2"}]}}`
		two     = `"NetworkSettings": {"Networks": {"back": {"IPAddress": "10.1.0.2"}, "six": {"GlobalIPv6Address": "fd01::2"}}}`
	)
	for _, c := range []struct {
		opts               Options
		inspect, env, want string
	}{
		{want: web},
		{env: "SERVICE_IGNORE=false"},
		{env: "SERVICE_IGNORE= service_name=x", want: web},
		{env: "SERVICE_NAME=env SERVICE_ID=id", inspect: `"Config": {"Labels": {"SERVICE_NAME": "label"}}`, want: "id label 192.0.2.1:8080"},
		{env: "SERVICE_80_NAME=port SERVICE_81_ID=x", inspect: `"Config": {"Labels": {"SERVICE_NAME": "label"}}`, want: "host:app:80 port 192.0.2.1:8080"},
		{opts: Options{MetaFromEnv: []string{"*"}, Tags: `x,{{ .Name | replace 1 "/" "" | toUpper }}`}, env: `SERVICE_TAGS=a,,b\,c SERVICE_Team=Shop`, want: web + ` ["b,c" "a" "APP" "x"] map[team:Shop]`},
		{opts: Options{MetaFromEnv: []string{"*"}}, env: "SERVICE_A.B=x", want: web + `; container app: SERVICE_A.B is left out: meta key "a.b" must be 1 to 128 letters, digits, _ or -`},
		{opts: Options{Explicit: true}},
		{env: "SERVICE_PASSWORD_DB=x", want: web + leftOut + "SERVICE_PASSWORD_DB"},
		{env: "SERVICE_80_TEAM=x SERVICE_KEY=y", inspect: `"Config": {"Labels": {"SERVICE_TEAM": "shop"}}`, want: web + ` [] map[team:shop]` + leftOut + "SERVICE_80_TEAM, SERVICE_KEY"},
		{opts: Options{MetaFromEnv: []string{}}, env: "SERVICE_PASSWORD_DB=x", inspect: `"Config": {"Labels": {"SERVICE_TEAM": "shop"}}`, want: web + ` [] map[team:shop]` + leftOut + "SERVICE_PASSWORD_DB"},
		{opts: Options{MetaFromEnv: []string{"team", "SERVICE_V*"}}, env: "SERVICE_PASSWORD_DB=x SERVICE_TEAM=shop SERVICE_80_VERSION=1", want: web + ` [] map[team:shop version:1]` + leftOut + "SERVICE_PASSWORD_DB"},
		{inspect: `"NetworkSettings": {"Ports": {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": ""}]}}`, want: "host:app:80 web 172.17.0.2:80"},
		{inspect: `"NetworkSettings": {"Ports": {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": ""}, {"HostIp": "::", "HostPort": "8081"}]}}`, want: "host:app:80 web 192.0.2.1:8081"},

		{inspect: three, want: `host:app:53 web-53 192.0.2.1:1; host:app:53:udp web-53 192.0.2.9:2 ["udp"] map[]; host:app:80 web-80 192.0.2.1:8080`},
		{inspect: three, env: "SERVICE_53_IGNORE=1", want: "host:app:80 web-80 192.0.2.1:8080"},
		{opts: Options{Explicit: true}, inspect: three, env: "SERVICE_50-99_NAME=range SERVICE_80_NAME=own SERVICE_ID=id",
			want: `id range 192.0.2.1:1; id:53:udp range 192.0.2.9:2 ["udp"] map[]; id:80 own 192.0.2.1:8080`},

		{opts: Options{Advertise: `{{ "192.0.2.7" }}`}, want: "host:app:80 web 192.0.2.7:8080"},
		{opts: Options{Internal: true, Advertise: "192.0.2.7"}, inspect: two, want: "host:app:80 web-80 172.17.0.2:80; host:app:9000 web-9000 172.17.0.2:9000"},
		{opts: Options{Internal: true, IPv6: true}, env: "SERVICE_9000_IGNORE=1 SERVICE_CHECK_HTTP=/up", want: "host:app:80 web-80 [fd00::2]:80 {http:http://[fd00::2]:80/up,interval:10s}"},
		{opts: Options{IPv6: true, Advertise: "2001:db8::1"}, want: "host:app:80 web [2001:db8::1]:8081"},
		{inspect: two + `, "HostConfig": {"NetworkMode": "back"}`, want: web},
		{opts: Options{Network: "back"}, inspect: two, env: "SERVICE_9000_NETWORK=six", want: "host:app:80 web-80 10.1.0.2:80; host:app:9000 web-9000 [fd01::2]:9000"},
		{env: "SERVICE_80_NETWORK=x", want: `container app: port 80/tcp: it has no address on network "x"; it is attached to ["bridge"]`},
		{opts: Options{IPFromLabel: "ip"}, inspect: `"Config": {"Labels": {"ip": "10.2.0.2/16"}}`, want: "host:app:80 web 10.2.0.2:8080"},
		{env: "SERVICE_IP=10.3.0.2", want: "host:app:80 web 10.3.0.2:8080"},
		{inspect: `"HostConfig": {"NetworkMode": "none"}`},

		{env: "SERVICE_CHECK_HTTP=@elsewhere SERVICE_CHECK_TCP=1 SERVICE_CHECK_HTTP_METHOD=HEAD SERVICE_CHECK_TIMEOUT=1s", want: web + " {http:http://192.0.2.1:8080/@elsewhere,method:HEAD,interval:10s,timeout:1s}"},
		{env: "SERVICE_CHECK_HTTPS=/ SERVICE_CHECK_TLS_SKIP_VERIFY=yes", want: web + " {http:https://192.0.2.1:8080/,tls_skip_verify:true,interval:10s}"},
		{env: "SERVICE_CHECK_TTL=5s SERVICE_CHECK_INITIAL_STATUS=passing SERVICE_CHECK_DEREGISTER_AFTER=1m", want: web + " {status:passing,ttl:5s,deregister_critical_service_after:1m}"},
		{env: "SERVICE_CHECK_GRPC=1 SERVICE_CHECK_GRPC_USE_TLS=1 SERVICE_CHECK_INTERVAL=1s", want: web + " {grpc:192.0.2.1:8080,grpc_use_tls:true,interval:1s}"},
		{env: "SERVICE_CHECK_INTERVAL=1s", want: web},
		{opts: Options{AllowHostScripts: true}, env: "SERVICE_CHECK_SCRIPT=nc:$SERVICE_IP:$SERVICE_PORT", want: web + " {args:[/bin/sh,-c,nc:192.0.2.1:8080],interval:10s}"},
		{env: "SERVICE_CHECK_SCRIPT=x", want: "container app: port 80/tcp: SERVICE_CHECK_SCRIPT would run on the host, and the source does not set allow_host_scripts; SERVICE_CHECK_CMD runs in the container"},
		{env: "SERVICE_WEIGHTS_PASSING=lots", want: "container app: port 80/tcp: SERVICE_WEIGHTS_PASSING must be a whole number"},
		{env: "SERVICE_CHECK_TCP=1 SERVICE_CHECK_RESTART_LIMIT=2", want: web + " {tcp:192.0.2.1:8080,interval:10s}; container app: SERVICE_CHECK_RESTART_LIMIT has no effect, because the source does not set allow_restart"},
	} {
		if got := describe(snapshotOf(t, c.opts, c.inspect, strings.Fields(c.env)...)); got != c.want {
			t.Errorf("%s %s\n got %s\nwant %s", c.env, c.inspect, got, c.want)
		}
	}
}

func TestHooksNeverGetTheEnvironment(t *testing.T) {
	entry := snapshotOf(t, Options{}, `"Config": {"Labels": {"a": "b"}}`, "PASSWORD=secret", "SERVICE_WEIGHTS_PASSING=5", "SERVICE_ENABLE_TAG_OVERRIDE=true").Entries[0]
	attributes, _ := json.Marshal(entry.Attributes)
	want := `{"image":"example.com:5000/shop/web:1.2","labels":{"a":"b"},"name":"app","networks":{"bridge":{"ipv4":"172.17.0.2","ipv6":"fd00::2"}}}`
	if s := entry.Service; string(attributes) != want || len(s.Meta) > 0 || !s.EnableTagOverride || *s.Weights != (model.Weights{Passing: 5, Warning: 1}) {
		t.Errorf("got %s for %+v", attributes, s)
	}
}

func TestABadLabelLeavesOnlyItsOwnServiceAlone(t *testing.T) {
	snapshot := snapshotOf(t, Options{Internal: true}, "", "SERVICE_80_WEIGHTS_PASSING=x")
	if diff := cmp.Diff([]string{"host:app:80"}, snapshot.Unknown); diff != "" || snapshot.Partial || len(snapshot.Entries) != 1 {
		t.Errorf("got %+v", snapshot)
	}
}

func TestAGuessedAddressIsNeverLoopback(t *testing.T) {
	for host, want := range map[string]string{"127.0.1.1": "", "0.0.0.0": "", "::1": "", "192.0.2.1": "192.0.2.1"} {
		if got := addressOf(host, false); got != want {
			t.Errorf("%s gives %q", host, got)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, opts := range map[string]Options{
		"wildcard": {Advertise: "0.0.0.0"}, "meta_from_env": {MetaFromEnv: []string{"["}}, "no address": {Advertise: `{{ "" }}`}, `"httpGet" not defined`: {Tags: `{{ httpGet "x" }}`},
	} {
		_, err := New(opts, time.Hour)
		testenv.WantError(t, err, want)
	}
}

func TestWhatIsSkippedIsExplained(t *testing.T) {
	const swarm = `"Config": {"Labels": {"com.docker.swarm.task.id": "t"}}`
	for _, c := range []struct {
		opts               Options
		inspect, env, want string
	}{
		{env: "SERVICE_9000_NAME=admin", want: "[admin app host:app:9000 web] port 9000/tcp: it is not published; publish it, or set SERVICE_NETWORK"},
		{inspect: swarm, want: "publish it with mode=host"},
		{env: "SERVICE_80_IGNORE=1", want: "port 80/tcp: SERVICE_IGNORE is set"},
		{opts: Options{Explicit: true}, want: "port 80/tcp: it has no SERVICE_NAME"},
		{inspect: `"HostConfig": {"NetworkMode": "none"}`, want: "port 80/tcp: the container has no network"},
		{inspect: `"State": {"Paused": true}`, want: "port 80/tcp: the container is paused"},
		{inspect: `"NetworkSettings": {"Ports": null}`, env: "SERVICE_NAME=shop", want: "[app shop web] the container exposes no port"},
		{env: "SERVICE_WEIGHTS_PASSING=lots", want: "port 80/tcp: SERVICE_WEIGHTS_PASSING must be a whole number"},
	} {
		testenv.WantText(t, fmt.Sprint(snapshotOf(t, c.opts, c.inspect, strings.Fields(c.env)...).Skipped), c.want)
	}
}
