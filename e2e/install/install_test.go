//go:build linux

// Package install tests registrar as it is installed, away from the checkout.
package install

import (
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolated(m, "consul", "git")) }

// The default port may be used only here, in a network namespace of the test's own.
func TestTwoRegistrarsWithoutSettings(t *testing.T) {
	testenv.NeedIsolation(t)
	agent, dir := testenv.Consul(t, testenv.AgentOptions{}), t.TempDir()
	start := func(args ...string) *testenv.Process {
		return testenv.Start(t, dir, []string{"CONSUL_HTTP_ADDR=" + agent.Address, "REGISTRAR_ADMIN_ADDR="}, append([]string{testenv.IsolatedProgram()}, args...)...)
	}
	for _, name := range []string{"first", "second"} {
		testenv.WriteFile(t, filepath.Join(dir, name+".hcl"), `service { name = "`+name+`" }`)
		daemon := start("run", "--owner", name, name+".hcl")
		daemon.AwaitLog(t, "registered", 1)
		if warned := strings.Contains(daemon.Stderr(), "going on without the admin listener"); warned != (name == "second") {
			t.Errorf("the %s one warned: %t", name, warned)
		}
	}
	status := start("status")
	status.Wait()
	testenv.WantText(t, status.Stdout(), "owner first")
}

// cloneOfTheTree commits the working tree to a repository of its own, and clones that by its URL.
func cloneOfTheTree(t *testing.T) string {
	origin, clone := t.TempDir(), t.TempDir()
	testenv.Run(t, testenv.Root(), []string{testenv.PathWith(t, "git"), "GIT_DIR=" + origin, "GIT_WORK_TREE=.", "GIT_CONFIG_GLOBAL=" + os.DevNull}, "sh", "-ec",
		`git init --quiet; git add --all; git -c user.name=test -c user.email=test@localhost commit --quiet --message=test`)
	testenv.Run(t, clone, nil, testenv.Tool(t, "git"), "clone", "--quiet", "file://"+origin, ".")
	return clone
}

func TestFromTheDebianPackage(t *testing.T) {
	path := testenv.PathWith(t, "dpkg-deb", "git")
	dist, root := t.TempDir(), t.TempDir()
	testenv.Run(t, cloneOfTheTree(t), []string{path, "TARGETS=linux/" + runtime.GOARCH}, "scripts/dist", dist)
	testenv.WantText(t, testenv.Run(t, dist, nil, "sha256sum", "--check", "SHA256SUMS"), ".deb: OK", "registrar-linux-"+runtime.GOARCH+": OK", "registrar.ps1: OK")
	packages, _ := filepath.Glob(filepath.Join(dist, "*.deb"))
	testenv.Run(t, root, nil, testenv.Tool(t, "dpkg-deb"), "--raw-extract", packages[0], ".")
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		testenv.Run(t, root, nil, "sh", "-n", "DEBIAN/"+script)
	}
	wantTheSocketLeftAlone(t, root)
	for _, name := range []string{"alerts.yml", "dashboard.json"} {
		testenv.WantText(t, string(testenv.ReadFile(t, filepath.Join(root, "usr/share/registrar", name))), "registrar_fleet_members")
	}
	testenv.WantText(t, testenv.Run(t, root, nil, "bash", "-c", ". usr/share/bash-completion/completions/registrar && complete -p registrar"), "registrar")

	program := filepath.Join(root, "usr/bin/registrar")
	build, err := buildinfo.ReadFile(program)
	testenv.Must(t, err)
	notices := string(testenv.ReadFile(t, filepath.Join(root, "usr/share/doc/registrar/copyright")))
	for _, module := range build.Deps {
		if !strings.Contains(notices, "==== "+module.Path+"@"+module.Version+": ") {
			t.Errorf("the package lacks the licence of %s", module.Path)
		}
	}
	binary, err := elf.Open(program)
	testenv.Must(t, err)
	defer func() { _ = binary.Close() }()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}

	// The unit's own command line, moved into the scratch root.
	_, start, _ := strings.Cut(string(testenv.ReadFile(t, filepath.Join(root, "lib/systemd/system/registrar.service"))), "\nExecStart=")
	start, _, _ = strings.Cut(start, "\n")
	doTheMainJob(t, filepath.Join(root, "etc/registrar"), strings.Fields(strings.ReplaceAll(" "+start, " /", " "+root+"/")))
}

// wantTheSocketLeftAlone runs an unpacked package's scripts with a systemctl that only prints.
func wantTheSocketLeftAlone(t *testing.T, root string) {
	testenv.ReadFile(t, filepath.Join(root, "lib/systemd/system/registrar.socket"))
	testenv.WantText(t, string(testenv.ReadFile(t, filepath.Join(root, "lib/systemd/system-preset/90-registrar.preset"))), "\ndisable registrar.socket\n")
	calls := func(name, action string) string {
		script := strings.NewReplacer("/run/systemd/system", root, "/var/lib", root+"/var/lib").Replace(string(testenv.ReadFile(t, filepath.Join(root, "DEBIAN", name))))
		return testenv.Run(t, root, nil, "sh", "-c", `systemctl() { echo "$*"; }; getent() { :; }`+"\n"+script, name, action)
	}
	if upgrade := calls("prerm", "upgrade") + calls("postrm", "upgrade") + calls("postinst", "configure"); upgrade != "daemon-reload\ndaemon-reload\ntry-restart registrar.service\n" {
		t.Errorf("an upgrade calls:\n%s", upgrade)
	}
	testenv.WantText(t, calls("prerm", "remove"), "disable --now registrar.socket\ndisable --now registrar.service\n")
}

func TestWithGoInstall(t *testing.T) {
	clone, bin, etc := cloneOfTheTree(t), t.TempDir(), t.TempDir()
	testenv.Run(t, clone, append([]string{testenv.PathWith(t, "git"), "GOBIN=" + bin}, testenv.BuildEnv...), "go", "install", "-buildvcs=true", "./cmd/registrar")
	commit := strings.TrimSpace(testenv.Run(t, clone, nil, testenv.Tool(t, "git"), "rev-parse", "HEAD"))
	testenv.WriteFile(t, filepath.Join(etc, "registrar.hcl"), string(testenv.ReadFile(t, filepath.Join(clone, "packaging/registrar.hcl"))))
	testenv.Must(t, os.RemoveAll(clone))

	program := filepath.Join(bin, "registrar")
	var build struct{ Version, Commit string }
	testenv.Must(t, json.Unmarshal([]byte(testenv.Run(t, bin, nil, program, "version", "--format=json")), &build))
	if build.Commit != commit || !strings.HasPrefix(build.Version, "v") {
		t.Errorf("version reports %+v for commit %s", build, commit)
	}
	doTheMainJob(t, etc, []string{program, "run", "--config", filepath.Join(etc, "registrar.hcl"), "--data-dir", t.TempDir()})
}

// doTheMainJob takes definition files through the library, a policy and a plugin into a real Consul.
func doTheMainJob(t *testing.T, etc string, command []string) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	config := filepath.Join(etc, "registrar.hcl")
	for name, content := range map[string]string{
		"registrar.hcl": strings.NewReplacer("# policy_paths", "policy_paths", "# policy ", "policy ").Replace(string(testenv.ReadFile(t, config))) +
			`plugin "tidy" { path = "tidy.wasm" }`,
		"tidy.wasm":          string(testenv.ReadFile(t, testenv.GoPlugin(t, "examples/quickstart/plugin"))),
		"policy.d/edge.rego": "package registrar.edge\n\nset.address := \"203.0.113.7\"\n",
		"services.d/all.hcl": `services = [{ name = "web", address = "10.0.0.5", tags = ["V1"] }, { name = "Not_DNS" }]`,
	} {
		testenv.WriteFile(t, filepath.Join(etc, name), content)
	}

	daemon := testenv.Start(t, t.TempDir(), []string{"CONSUL_HTTP_ADDR=" + agent.Address}, command...)
	testenv.Eventually(t, "web is registered", func() bool { return agent.Service(t, "web") != nil })
	if web := agent.Service(t, "web"); web.Address != "203.0.113.7" || !slices.Equal(web.Tags, []string{"v1"}) {
		t.Errorf("web is at %s with the tags %q", web.Address, web.Tags)
	}
	daemon.AwaitLog(t, "service denied", 1)
	status := testenv.Start(t, t.TempDir(), nil, command[0], "status", "--admin-addr", daemon.Logged(t, "admin"), "Not_DNS")
	if status.Wait() != 1 || agent.Service(t, "Not_DNS") != nil || !strings.Contains(status.Stdout(), "denied: naming") {
		t.Error("Not_DNS was not denied")
	}
	if daemon.Stop(t) != 0 || agent.Service(t, "web") == nil {
		t.Error("stopping failed, or removed a service")
	}
}
