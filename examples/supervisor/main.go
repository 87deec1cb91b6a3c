//go:build unix

// Command supervisor keeps processes running and registered in Consul, with policy in front.
//
//	supervisor -state state/ -policy policy.d web=./worker api=./worker
//
// Each process gets a port in $PORT and must answer GET /health there. One that
// stops answering is restarted. Processes outlive the supervisor, which finds
// them again through the state folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
)

func main() {
	state := flag.String("state", "state", "folder in which processes are remembered")
	policies := flag.String("policy", "policy.d", "folder of policies")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := supervise(ctx, *state, *policies, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func supervise(ctx context.Context, state, policies string, specs []string) (err error) {
	client, err := connect(ctx, policies)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Shutdown(context.Background())) }()

	for _, spec := range specs {
		name, command, ok := strings.Cut(spec, "=")
		if !ok {
			return fmt.Errorf("%q is not name=command", spec)
		}
		p := &process{client: client, name: name, command: command, stateDir: state}
		if err := p.resume(ctx); err != nil {
			return err
		}
	}
	client.Restored() // from here on, services of processes that are no longer listed go
	if err := client.Wait(ctx); err != nil {
		return err
	}
	hclog.L().Info("supervising", "processes", len(specs))
	<-ctx.Done()
	return nil
}

func connect(ctx context.Context, policies string) (*workload.Client, error) {
	settings, err := consul.Options{}.WithEnvironment()
	if err != nil {
		return nil, err
	}
	agent, err := consul.New(settings)
	if err != nil {
		return nil, err
	}
	loaded, err := policy.Load(ctx, policy.Options{Paths: []string{policies}})
	if err != nil {
		return nil, err
	}
	chain, err := hooks.NewChain(hooks.Options{Hooks: loaded})
	if err != nil {
		return nil, err
	}
	return workload.New(workload.Options{
		Owner: "supervisor", Admitter: chain, Logger: hclog.L(),
		Providers: map[string]core.Provider{core.DefaultProvider: agent},
	})
}
