package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAProbeBlock(t *testing.T) {
	block := func(lines ...string) string { return "\nprobe \"role\" {\n" + strings.Join(lines, "\n") + "\n}\n" }
	const services, url, command = `services = ["pg-*"]`, `http = "http://u:SECRET@{address}/"`, `command = ["ask", "SECRET"]`
	got, err := load(t, "etc/c.hcl", block(services, url, `interval = "1s"`, `timeout = "2s"`, `header = { A = "1", B = ["2", "3"] }`))
	testenv.Must(t, err)
	want := []model.Probe{{
		Name: "role", Services: []string{"pg-*"}, HTTP: "http://u:SECRET@{address}/", Header: map[string][]string{"A": {"1"}, "B": {"2", "3"}},
		Dir: "etc", Interval: time.Second, Timeout: 2 * time.Second,
	}}
	if diff := cmp.Diff(want, got.Hooks.Probes); diff != "" {
		t.Error(diff)
	}
	for content, cause := range map[string]string{
		block(url):                                                       "needs services",
		block(services):                                                  "either http or a command",
		block(services, url, command):                                    "either http or a command",
		block(services, `http = "SECRET"`):                               "must be a URL",
		block(services, `http = "http://u:SECRET@a b/"`):                 "must be a URL",
		block(services, `http = "http://{host}/{SECRET}"`):               "{host} is no placeholder",
		block(services, `command = ["{address}", "SECRET"]`):             "must start with a program",
		block(services, `command = "ask SECRET"`):                        "command must be a list of strings",
		block(services, `command = ["ask SECRET"]`):                      "a string of their own",
		block(services, `command = ["/bin/ask -a SECRET -h {address}"]`): "a string of their own",
		block(services, `command = ["ask", "${port}"]`):                  `command: write the placeholder as "{port}"`,
		block(services, `http = "http://${address}/"`):                   `http: write the placeholder as "{address}"`,
		block(services, `http = "http://$${address}/"`):                  `write the placeholder as "{address}"`,
		block(services, `http = "http://{address}:80080/"`):              "from 1 to 65535",
		block(`services = "pg"`, url):                                    "services must be a list of strings",
		block(`services = ["pg-[12]"]`, url):                             "the only wildcards",
		block(`services = ["pg,redis"]`, url):                            "the only wildcards",
		block(services, command, `header = { A = "SECRET" }`):            "are for http",
		block(services, url, `header = "SECRET"`):                        "must be an object",
		block(services, url, `header = { A = "SECRET\n" }`):              `header "A"`,
		block(services, url, `header = { "Bearer SECRET" = "" }`):        "a name that HTTP allows",
		block(services, url, `interval = "1ms"`):                         "at least 100ms",
		block(services, url, `key_file = "SECRET"`):                      "probe_tls",
		block(services, url) + block(services, url):                      "already named",
		strings.Replace(block(services, url), "role", "the role", 1):     "its name",
	} {
		_, err := load(t, "c.hcl", content)
		if testenv.WantError(t, err, "c.hcl:", cause); strings.Contains(err.Error(), "SECRET") {
			t.Errorf("it quotes a secret: %v", err)
		}
		if strings.Contains(err.Error(), "\n") {
			t.Errorf("one mistake gives several errors: %v", err)
		}
	}
	_, err = load(t, "c.hcl", block(services, `command = ["/opt/My Tools - 2/ask", "a b"]`))
	testenv.Must(t, err)
}
