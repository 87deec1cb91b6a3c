package e2e

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var damageSeed = flag.Uint64("damage-seed", 1, "the seed of TestBriefDamageToAnyFileChangesNothing")

// promisedOutage is how long a file may be damaged without effect.
const promisedOutage = 2 * time.Second

// damageable are files that stay valid when they are cut at a blank line, and then allow a service
// or withdraw one. Each service named bad-… is denied by what follows one of those cuts.
func damageable(t *testing.T) map[string]string {
	// The plugin denies a request with a tilde in it.
	const answer = `{"deny": ["tilde"]}`
	plugin := testenv.WAT(t, fmt.Sprintf(`(module (memory (export "memory") 1) (data (i32.const 0) %q) (data (i32.const 64) "{}")
		(func (export "registrar_v1_alloc") (param i32) (result i32) i32.const 1024)
		(func (export "registrar_v1_validate") (param $at i32) (param $left i32) (result i64)
			(loop $next
				(if (i32.eq (i32.load8_u (local.get $at)) (i32.const 126)) (then (return (i64.const %d))))
				(local.set $at (i32.add (local.get $at) (i32.const 1)))
				(br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
			i64.const %d))`, answer, len(answer), 64<<32|2))
	check := func(service, notes string) string {
		return fmt.Sprintf("check { id = \"%s-%s\", service_id = %[1]q, ttl = \"1h\", notes = %[2]q }\n", service, notes)
	}
	services := func(names ...string) (blocks []string) {
		for _, name := range names {
			blocks = append(blocks, ttlService(name, "v1")+"\n")
		}
		return blocks
	}
	blocks := func(parts ...string) string { return strings.Join(parts, "\n") }
	return map[string]string{
		"r.hcl": blocks(withGateway+"source \"file\" \"apps\" { paths = [\"s\"] }\n", "policy_paths = [\"p\"]\n", "plugin \"tilde\" { path = \"tilde.wasm\" }\n"),
		"p/shop.rego": blocks(blockingPolicy,
			"deny contains \"rule\" if input.service.name == \"bad-rule\"\n",
			"deny contains \"check\" if input.service.checks[_].notes == \"bad\"\n"),
		"p/more.rego":     "package registrar.more\ndeny contains \"file\" if input.service.name == \"bad-file\"\n",
		"p/org/data.yaml": blocks("blocked:\n- other\n", "- bad-data\n"),
		"tilde.wasm":      string(testenv.ReadFile(t, plugin)),
		"s/services.hcl": blocks(append(services("web", "bad-rule", "bad-file", "bad-data", "bad-far", "db", "bad-near"),
			check("web", "good"), check("bad-near", "bad"), ttlService("bad-plugin", "~"))...),
		"s/checks.hcl": blocks(check("db", "good"), check("bad-far", "bad")),
	}
}

// damageLab is a daemon on those files, whose every write to the agent is seen.
type damageLab struct {
	running
	proxy *testenv.Proxy
	files map[string]string
}

func newDamageLab(t *testing.T, files map[string]string, args ...string) damageLab {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, files)
	lab := damageLab{p.daemon(append(args, "--config=r.hcl", "--resync=200ms")...), proxy, files}
	testenv.Eventually(t, "the wanted services are registered", func() bool {
		return agent.Check(t, "web-good") != nil && agent.Check(t, "db-good") != nil
	})
	proxy.AwaitResyncs(t, 2)
	services, err := agent.Agent().Services()
	testenv.Must(t, err)
	if got := slices.Sorted(maps.Keys(services)); !slices.Equal(got, []string{"db", "web"}) {
		t.Fatalf("whole files register %q", got)
	}
	proxy.Reset()
	return lab
}

// damage is one outage of a file.
type damage struct {
	file, how string
	// left is what stays of the file, unless it is removed.
	left  string
	lasts time.Duration
}

// damagesOf returns a removal, an emptying, a cut at any byte, and the last four cuts that leave the file valid.
func damagesOf(random *rand.Rand, file, whole string) []damage {
	all := []damage{{how: "removed"}, {how: "emptied"}, {how: "cut", left: whole[:random.IntN(len(whole))]}}
	var cuts []damage
	for i := range len(whole) {
		if strings.HasSuffix(whole[:i], "\n\n") {
			cuts = append(cuts, damage{how: "cut between blocks", left: whole[:i]})
		}
	}
	all = append(all, cuts[max(len(cuts)-4, 0):]...)
	for i := range all {
		all[i].file, all[i].lasts = file, time.Duration(600+random.IntN(900))*time.Millisecond
	}
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// inflict damages a file in place, calls meanwhile, restores the file, and waits until the daemon
// has seen that. It reports whether the outage, which a busy machine stretches, was short enough to count.
func (lab damageLab) inflict(d damage, meanwhile func()) (counts bool) {
	t, path := lab.t, lab.path(d.file)
	began := time.Now()
	if d.how == "removed" {
		testenv.Must(t, os.Remove(path))
	} else {
		testenv.Must(t, os.Truncate(path, int64(len(d.left))))
	}
	meanwhile()
	time.Sleep(d.lasts - time.Since(began)) // the length of the outage is the input
	// A kept file is named by its SHA-256.
	_, err := os.Stat(lab.path(fmt.Sprintf("data/hooks/v1/%x", sha256.Sum256([]byte(d.left)))))
	keptDamage := err == nil
	testenv.Must(t, os.WriteFile(path, []byte(lab.files[d.file]), 0o600))
	lab.proxy.AwaitResyncs(t, 1)
	if outage := time.Since(began); outage >= promisedOutage { // up to a sign that the daemon runs
		t.Logf("%s was %s for up to %s, which does not count", d.file, d.how, outage)
		return false
	}
	lab.proxy.AwaitResyncs(t, 1)
	if writes := lab.proxy.Calls("PUT"); len(writes) > 0 || keptDamage {
		t.Fatalf("with seed %d, %s %s to %d bytes for %s caused the writes %q; kept as good: %t", *damageSeed, d.file, d.how, len(d.left), d.lasts, writes, keptDamage)
	}
	return true
}

// Registering a denied service and removing a wanted one both take a write, so there must be none.
func TestBriefDamageToAnyFileChangesNothing(t *testing.T) {
	t.Parallel()
	files := damageable(t)
	var labs sync.WaitGroup // they mostly wait, so all run at once
	defer labs.Wait()
	for i, file := range slices.Sorted(maps.Keys(files)) {
		labs.Go(func() {
			t.Run(file, func(t *testing.T) {
				random := rand.New(rand.NewPCG(*damageSeed, uint64(i)))
				lab, counted := newDamageLab(t, files), 0
				for round, d := range damagesOf(random, file, files[file]) {
					meanwhile := func() {}
					if random.IntN(2) == 0 { // another file asks for a reload
						meanwhile = func() { lab.write("p/other/data.json", fmt.Sprintf(`{"round": %d}`, round)) }
					}
					if lab.inflict(d, meanwhile) {
						counted++
					} else { // what it let in would count against the next round
						lab.Stop(t)
						lab = newDamageLab(t, files)
					}
				}
				if counted == 0 {
					t.Skip("the machine is too busy to keep any outage short")
				}
				// What an outage has started might come due later.
				lab.proxy.AwaitResyncs(t, 11)
				if writes := lab.proxy.Calls("PUT"); len(writes) > 0 {
					t.Errorf("with seed %d, the writes %q followed", *damageSeed, writes)
				}
			})
		})
	}
}

func TestANewBundleWaitsForADamagedFile(t *testing.T) {
	t.Parallel()
	b, files := newBundler(t), damageable(t)
	var served atomic.Value
	served.Store(b.build("remote", "warn contains 1 if false", "--revision", "r1"))
	next := b.build("remote", "warn contains 2 if false", "--revision", "r2")
	server := b.serve(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, served.Load().(string)) })
	files["r.hcl"] += fmt.Sprintf("bundles {\npoll = \"50ms\"\nca_file = %q\n}", b.certs.CA)
	lab := newDamageLab(t, files, "--policy", server.URL+"/b.tar.gz")

	counts := lab.inflict(damage{file: "p/more.rego", how: "removed", lasts: time.Second}, func() { served.Store(next) })
	testenv.Eventually(t, "the bundle is taken in after all", func() bool {
		_, metrics := lab.get("/metrics")
		return strings.Contains(metrics, `revision="r2"`)
	})
	if !counts {
		t.Skip("the machine is too busy to keep the outage short")
	}

	lab.remove("p/more.rego")
	lab.write("s/checks.hcl", "# none")
	testenv.Eventually(t, "losses that hold count", func() bool {
		writes := strings.Join(lab.proxy.Calls("PUT"), "\n")
		return strings.Count(writes, "service/register") >= 2 && strings.Contains(writes, "check/deregister/db-good")
	})
}

func TestAFolderThatWasEmptySetsOffTheBrakeAsItFills(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"r.hcl": `source "file" "apps" { paths = ["s"] }`})
	fill := func(folder string, n int) {
		for i := range n {
			p.write(fmt.Sprintf("%s/s%d.hcl", folder, i), fmt.Sprintf(`service { name = "s%d" }`, i))
		}
	}
	fill("s", 12)
	r := p.daemon("--config=r.hcl")
	for i := range 12 {
		r.await(map[string]string{fmt.Sprint("s", i): "synced"})
	}
	testenv.Must(t, os.Rename(p.path("s"), p.path("old")))
	testenv.Must(t, os.Mkdir(p.path("s"), 0o700))
	r.AwaitLog(t, "may be a lost mount", 1)
	fill("new", 8)
	testenv.Must(t, syscall.Rename(p.path("new"), p.path("s")))
	r.await(map[string]string{"s11": "withdrawn for 30s"})
}
