package workload_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A complete program: one task, with the library's naming policy in front.
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	agent := must(consul.New(must(consul.Options{}.WithEnvironment())))
	policies := must(policy.Load(ctx, policy.Options{Policies: map[string]policy.Config{"naming": {}}}))
	client := must(workload.New(workload.Options{
		Owner:     "my-scheduler",
		Providers: map[string]core.Provider{core.DefaultProvider: agent},
		Admitter:  must(hooks.NewChain(hooks.Options{Hooks: policies})),
	}))

	must(client.Register(ctx, workload.Workload{
		ID:       workload.Task("a1", "web"),
		Networks: []workload.Network{{IP: "10.0.0.5", Ports: map[string]int{"http": 20001}}},
		Services: []workload.Service{{
			Name: "web", Port: "http",
			Checks: []workload.Check{{Type: core.CheckHTTP, Path: "/health", Interval: 5 * time.Second}},
		}},
	}))
	client.Restored()

	<-ctx.Done()
	if err := client.Shutdown(context.Background()); err != nil {
		log.Print(err)
	}
}

// With one name and two tags, rpc.scheduler.service.consul finds the RPC port.
func ExampleClient_RegisterSelf() {
	agent := must(consul.New(consul.Options{}))
	client := must(workload.New(workload.Options{Providers: map[string]core.Provider{core.DefaultProvider: agent}}))
	must(client.RegisterSelf(context.Background(), workload.SelfRegistration{
		Role: "server", BindAddress: "10.0.0.5",
		Services: []workload.Service{
			{Name: "scheduler", Port: "4646", Tags: []string{"http"}, Checks: []workload.Check{{Type: core.CheckHTTP, Path: "/health"}}},
			{Name: "scheduler", Port: ":4647", Tags: []string{"rpc"}, Checks: []workload.Check{{Type: core.CheckTCP}}},
		},
	}))
	_ = client.Shutdown(context.Background()) // deregisters both
}
