//go:build linux

package takeover

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	fileHeading = regexp.MustCompile(`^# ([\w./-]+\.\w+)\n`)
	// varying matches the digests and the times in a command's output.
	varying = regexp.MustCompile(`\b[0-9a-f]{12}\b|after [\d.]+m?s`)
)

// followGuide goes through the page's blocks from the top. A block that starts with "# PATH" is a file: on each
// node if the path is absolute, and otherwise in CI. An sh block is run on each node, and a console block in CI.
func (d *datacenter) followGuide(ci *runner) {
	for _, block := range fencedBlock.FindAllStringSubmatch(testenv.Page(d.t, "takeover.md"), -1) {
		language, text := block[1], block[2]
		switch heading := fileHeading.FindStringSubmatch(text); {
		case language == "console":
			ci.replay(text)
		case language == "sh":
			d.putInGateways(text)
		case heading == nil:
			d.t.Fatalf("this block names no file, so nothing runs it:\n%s", text)
		case filepath.IsAbs(heading[1]):
			for _, n := range d.nodes {
				n.write(heading[1], n.localize(text))
			}
		default:
			testenv.WriteFile(d.t, filepath.Join(ci.dir, heading[1]), text)
		}
	}
}

// runner is CI. It has the signing key and a publisher's token, and reaches Consul only through a gateway.
type runner struct {
	d   *datacenter
	dir string
	env []string
}

// prepare makes what the guide says that its reader needs.
func (d *datacenter) prepare() *runner {
	t, gateway := d.t, d.nodes[2]
	ci := &runner{d: d, dir: t.TempDir(), env: []string{
		testenv.PathWith(t, "curl") + ":" + filepath.Dir(testenv.IsolatedProgram()),
		"CONSUL_HTTP_ADDR=" + gateway.agent.Address,
		"CONSUL_HTTP_TOKEN=" + d.fleetToken(gateway, "publisher"),
		"XDG_CACHE_HOME=" + t.TempDir(),
	}}
	testenv.WriteKeys(t, filepath.Join(ci.dir, "fleet"))
	for _, n := range d.nodes {
		n.write("/etc/registrar/fleet.pem", string(testenv.ReadFile(t, filepath.Join(ci.dir, "fleet.pem"))))
		n.write("/etc/registrar/token", d.fleetToken(n, "member", "coordinator"))
	}
	return ci
}

// run returns what a command printed, and its exit status.
func (ci *runner) run(command string) (output string, status int) {
	sh := testenv.Start(ci.d.t, ci.dir, ci.env, "sh", "-c", "exec 2>&1; "+command)
	status = sh.Wait()
	return sh.Stdout(), status
}

// replay runs each command of a console block. Each must succeed, and print what the page shows.
func (ci *runner) replay(session string) {
	t := ci.d.t
	for _, step := range strings.Split("\n"+session, "\n$ ")[1:] {
		command, shown, _ := strings.Cut(step, "\n")
		output, status := ci.run(command)
		t.Logf("$ %s\n%s", command, output)
		if status != 0 {
			t.Fatalf("%s ended with %d", command, status)
		}
		if !fits(shown, output) {
			t.Errorf("%s prints something else (-page +output):\n%s", command, cmp.Diff(shown, output))
		}
	}
}

// fits reports whether the page shows this output. On the page, … stands for any text.
func fits(shown, output string) bool {
	steady := func(text string) string { return varying.ReplaceAllString(strings.TrimSpace(text), "") }
	pattern := strings.ReplaceAll(regexp.QuoteMeta(steady(shown)), "…", ".*")
	return regexp.MustCompile("(?s)^" + pattern + "$").MatchString(steady(output))
}

// putInGateways runs the guide's script on one node at a time, the primary's last, and logs what each restart costs.
func (d *datacenter) putInGateways(script string) {
	t := d.t
	lock := d.leaderSession()
	for i, n := range slices.Backward(d.nodes) {
		began := time.Now()
		n.shell(script)
		testenv.Eventually(t, n.name+" answers through its gateway", func() bool {
			status, _ := testenv.Request(t.Context(), "GET", n.agent.Address+"/v1/registrar/gateway", "",
				"X-Consul-Token", testenv.RootToken)
			return status == 200
		})
		answered := time.Since(began)
		testenv.Eventually(t, n.name+" is a member, and its agent's checks pass", func() bool {
			members, _, _ := d.server.Health().Service("registrar", "", true, nil)
			failing, err := n.agent.Agent().ChecksWithFilter("Status != passing")
			return len(members) == len(d.nodes)-i && err == nil && len(failing) == 0
		})
		d.awaitHealthy()
		t.Logf("%s: the API was back after %.1f s, and every check passed after %.1f s",
			n.name, answered.Seconds(), time.Since(began).Seconds())
	}
	if d.leaderSession() != lock || d.primary.Demotions() > 0 {
		t.Error("the restart of an agent has cost Patroni its lock")
	}
	d.watchTraffic()
}

func (d *datacenter) leaderSession() string {
	pair, _, err := d.server.KV().Get(fmt.Sprintf("service/%s/leader", database), nil)
	if err != nil || pair == nil {
		d.t.Fatalf("Patroni has no leader's key: %v", err)
	}
	return pair.Session
}
