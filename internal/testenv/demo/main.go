// Command demo takes examples/quickstart through a real Consul agent. Run it
// with `make demo`, which builds the program and the plugin first.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	configFlag = "--config=examples/quickstart/registrar.hcl"
	services   = "examples/quickstart/services/"
)

func main() {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // the children end, and the agent's folder is still removed
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "registrar-demo")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	heading("Judge a definition for an old Consul, with no agent")
	if err := registrar("", "check", configFlag, "--consul-version=0.7.1", services+"status.json"); err != nil {
		return err
	}
	agent, err := testenv.StartAgent(dir, testenv.AgentOptions{})
	if err != nil {
		return err
	}
	defer agent.Stop()

	// status.json stays out, or the agent would probe a server that the demo did not start.
	apply := []string{"apply", configFlag, services + "web.hcl", services + "billing.hcl"}
	heading("Apply the others to a real Consul agent on " + agent.Address)
	if err := registrar(agent.Address, apply...); err != nil {
		return err
	}
	heading("Read the result back from Consul's catalog")
	if err := printCatalog(agent); err != nil {
		return err
	}
	heading("Apply again")
	return registrar(agent.Address, apply...)
}

func heading(text string) { fmt.Printf("\n# %s\n", text) }

// registrar accepts exit status 1, since the example has a service that is denied.
func registrar(agent string, args ...string) error {
	fmt.Println("$ registrar", strings.Join(args, " "))
	cmd := exec.Command("bin/registrar", args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CONSUL_") })
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "CONSUL_HTTP_ADDR="+agent), os.Stdout, os.Stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil
	}
	return err
}

func printCatalog(agent *testenv.Agent) error {
	names, _, err := agent.Catalog().Services(nil)
	if err != nil {
		return err
	}
	delete(names, "consul")
	for _, name := range slices.Sorted(maps.Keys(names)) {
		instances, _, err := agent.Catalog().Service(name, "", nil)
		if err != nil {
			return err
		}
		for _, s := range instances {
			fmt.Printf("%-9s %s:%d %v\n", s.ServiceID, s.ServiceAddress, s.ServicePort, s.ServiceTags)
		}
	}
	return nil
}
