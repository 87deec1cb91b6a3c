package workload_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAddresses(t *testing.T) {
	type S = workload.Service
	type C = []workload.Check
	container := func(advertise bool) *workload.DriverNetwork {
		return &workload.DriverNetwork{IP: "fd00::2", Ports: map[string]int{"http": 80}, Advertise: advertise}
	}
	for _, c := range []struct {
		service S
		driver  *workload.DriverNetwork
		want    string
	}{
		{S{}, container(true), ":0"},
		{S{Port: "http"}, container(false), "192.0.2.1:20001"},
		{S{Port: "http", AddressMode: workload.Host}, container(true), "192.0.2.1:20001"},
		{S{Port: "http", Checks: C{{Type: model.CheckTCP}}}, container(true), "fd00::2:80 192.0.2.1:20001"},
		{S{Port: "81", AddressMode: workload.Driver, Checks: C{{Type: model.CheckGRPC, Path: "my.Service", AddressMode: workload.Driver}}}, container(false), "fd00::2:81 [fd00::2]:81/my.Service"},
		{S{Checks: C{{Type: model.CheckHTTP, Port: "admin", Path: "health?a=b%20c"}}}, nil, ":0 http://192.0.2.1:20002/health?a=b%20c"},
		{S{Port: "http", Checks: C{{Type: model.CheckHTTP, Protocol: "https", AddressMode: workload.Auto}}}, container(true), "fd00::2:80 https://[fd00::2]:80/"},
		{S{Port: "htp"}, nil, `error: port "htp" is not a label of the host's networks ["admin" "http"]`},
		{S{Port: "80"}, nil, "error: only in address mode driver"},
		{S{Port: "70000"}, container(true), "error: neither a number"},
		{S{Port: "http", AddressMode: workload.Driver}, nil, "error: needs a driver network"},
		{S{AddressMode: "bridge"}, nil, `error: mode "bridge"`},
		{S{Checks: C{{Type: model.CheckHTTP}}}, nil, `error: service "web": check "http": a http check needs a port`},
		{S{Port: "http", Checks: C{{Type: model.CheckHTTP, Path: "//elsewhere/"}}}, nil, "error: without scheme or host"},
		{S{Port: "http", Checks: C{{Type: model.CheckTCP}, {Type: model.CheckTCP}}}, nil, "error: same name"},
		{S{Checks: C{{Type: model.CheckScript}}}, nil, "error: needs a Command"},
	} {
		inVirtualTime(t, func(r *rig) {
			w := r.web()
			c.service.Name = "web"
			w.Services, w.Driver = []S{c.service}, c.driver
			decisions, err := r.Register(r.Context(), w)
			if want, ok := strings.CutPrefix(c.want, "error: "); ok {
				testenv.WantError(r, err, want)
				return
			}
			testenv.Must(r, err)
			s := decisions[0].Service
			got := fmt.Sprint(s.Address, ":", s.Port)
			for _, check := range s.Checks {
				got += " " + check.HTTP + check.TCP + check.GRPC
			}
			r.want(&[]string{got}, c.want)
		})
	}
}

func TestEditsAreMadeInPlace(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		w := r.web(workload.Check{Type: model.CheckHTTP})
		r.run(w)
		r.wantWrites("register " + webID)
		r.agent.SetStatus(checkID("http"), model.Passing)
		w.Services[0].Checks[0].Path = "/ready"
		r.run(w)
		r.wantWrites("register-check " + checkID("http"))
		w.Services[0].Tags = []string{"v2"}
		r.run(w)
		r.wantWrites("register " + webID)
		w.Services[0].Tags[0] = "edited by the caller afterwards"
		r.pass(time.Minute)
		r.wantWrites()

		other := r.web(workload.Check{Type: model.CheckTCP})
		other.ID = workload.Task("a1", "side")
		r.run(other)
		status, err := r.Status(r.Context(), workload.Allocation("a1"))
		if web := status.Tasks["web"][0]; err != nil || status.Registered != 2 || status.Checks != 2 || status.Passing != 1 ||
			web.Service.Tags[0] != "v2" || web.Decision.Verdict != model.Allow || web.State != model.StateSynced {
			r.Errorf("got %+v, %v", status, err)
		}
		testenv.Must(r, r.Remove(workload.Allocation("a1")))
		testenv.Must(r, r.Wait(r.Context(), workload.Allocation("a1")))
		r.wantIDs("")
	})
}

func TestAGroupIsReplacedAsAWhole(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.run(workload.Workload{ID: workload.Group("a:b"), Services: []workload.Service{{Name: "x"}, {Name: "y"}}})
		r.run(workload.Workload{ID: workload.Group("a:b"), Services: []workload.Service{{Name: "y"}, {Name: "y", Key: "2"}}})
		_, err := r.Register(r.Context(), workload.Workload{ID: workload.Group("a:b"), Services: []workload.Service{{Name: "z"}, {Name: "z"}}})
		testenv.WantError(r, err, "give one a Key")
		_, err = r.Register(r.Context(), workload.Workload{ID: workload.Group("a:b"), Provider: "etcd"})
		testenv.WantError(r, err, `provider "etcd"`)
		r.pass(time.Minute)
		r.wantIDs("group:a%3Ab:y group:a%3Ab:y::2")
	})
}

func TestVerdictsComeAtOnceWhileConsulHangs(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.SetFault(func(ctx context.Context, _ string, _ func() error) error { <-ctx.Done(); return ctx.Err() })
		r.opts.Admitter = denyAll
		r.reopen()
		started := time.Now()
		decisions, err := r.Register(r.Context(), r.web())
		if !errors.Is(err, workload.ErrNotAdmitted) || decisions[0].Verdict != model.Deny || time.Since(started) > time.Second {
			r.Errorf("got %v after %s", err, time.Since(started))
		}
		r.SetAdmitter(nil)
		r.pass(time.Second)
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		testenv.WantError(r, r.Wait(ctx), "deadline exceeded", "waiting for consul")

		started = time.Now()
		if err := errors.Join(r.Shutdown(r.Context()), r.Shutdown(r.Context())); err != nil || time.Since(started) > 0 {
			r.Errorf("Shutdown gave %v after %s", err, time.Since(started))
		}
		if _, err := r.Register(r.Context(), r.web()); !errors.Is(err, workload.ErrShutdown) {
			r.Errorf("after Shutdown: %v", err)
		}
	})
}

func TestNothingIsRemovedUntilRestored(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.run(r.web())
		r.run(workload.Workload{ID: workload.Group("ended"), Services: []workload.Service{{Name: "x"}}})
		r.agent.Put(model.Service{ID: "_old-1"})
		r.agent.Put(model.Service{ID: "_old-stuck"})
		r.agent.Put(model.Service{ID: "other"})
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if call == "deregister _old-stuck" {
				return model.ErrRefused
			}
			return apply()
		})
		r.opts.LegacyIDPrefixes = []string{"_old-"}
		r.reopen()
		r.agent.Calls()
		r.pass(time.Hour)
		r.run(r.web())
		r.wantWrites()

		r.Restored()
		testenv.Must(r, r.Wait(r.Context()))
		r.pass(time.Second)
		r.wantIDs("_old-stuck other " + webID)
	})
}

func TestProgramsWithoutAnOwnerRemoveOnlyWhatTheyRegistered(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		opts := r.opts
		opts.Owner = ""
		var clients []*workload.Client
		for _, name := range []string{"a", "b"} {
			client, err := workload.New(opts)
			testenv.Must(r, err)
			defer func() { testenv.Must(r, client.Shutdown(r.Context())) }()
			_, err = client.Register(r.Context(), workload.Workload{ID: workload.Group(name), Services: []workload.Service{{Name: "app"}}})
			testenv.Must(r, err)
			client.Restored()
			clients = append(clients, client)
		}
		r.pass(time.Minute)
		r.wantIDs("group:a:app group:b:app")
		for _, client := range clients {
			testenv.Must(r, client.Wait(r.Context()))
		}
		testenv.Must(r, clients[0].Remove(workload.Group("a")))
		r.pass(time.Minute)
		r.wantIDs("group:b:app")
	})
}

func TestSelfRegistration(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		self := func(client *workload.Client, role, bind string, ports ...string) (endpoints []string) {
			registration := workload.SelfRegistration{Role: role, BindAddress: bind}
			for _, port := range ports {
				registration.Services = append(registration.Services, workload.Service{Name: "app", Port: port, Checks: []workload.Check{{Type: model.CheckTCP}}})
			}
			decisions, err := client.RegisterSelf(r.Context(), registration)
			testenv.Must(r, errors.Join(err, client.Wait(r.Context(), workload.Self(role))))
			for _, d := range decisions {
				endpoints = append(endpoints, d.Service.Address+" "+d.Service.Checks[0].TCP)
			}
			return endpoints
		}
		r.run(r.web())
		r.want(new(self(r.Client, "server", "fd00::1", "1", ":2", "host:3")), "fd00::1 [fd00::1]:1", "fd00::1 [fd00::1]:2", "host host:3")
		neighbour, err := workload.New(r.opts)
		testenv.Must(r, err)
		r.want(new(self(neighbour, "client", "0.0.0.0", "4")), " localhost:4")
		_, err = r.RegisterSelf(r.Context(), workload.SelfRegistration{Role: "x", Services: []workload.Service{{Name: "x", Checks: []workload.Check{{Type: model.CheckScript}}}}})
		testenv.WantError(r, err, "cannot have script checks")

		r.pass(time.Minute)
		testenv.Must(r, r.Shutdown(r.Context()))
		r.wantIDs("self:client:app:4 " + webID)
		r.agent.SetFault(down)
		testenv.WantError(r, neighbour.Shutdown(r.Context()), "self:client:app:4")
	})
}

func TestScriptsGoOnInTheOldProviderUntilAMoveSucceeds(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		other := providertest.NewFake()
		other.SetFault(down)
		r.opts.Providers["other"] = other
		r.reopen()
		w := r.web(script("ok"))
		r.run(w)
		w.Provider = "other"
		r.run(w)
		r.setExit(1)
		r.pass(time.Minute)
		r.want(&[]string{string(r.agent.Check(checkID("ok")).Status)}, "warning")

		other.SetFault(nil)
		r.setExit(0)
		r.Restored()
		testenv.Must(r, r.Wait(r.Context()))
		r.pass(time.Second)
		r.want(&[]string{r.agent.IDs(), string(other.Check(checkID("ok")).Status)}, "", "passing")
	})
}

func TestManyGoroutines(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		var wg sync.WaitGroup
		for i := range 40 {
			wg.Go(func() {
				w := r.web(script("ok"))
				w.ID = workload.Task(fmt.Sprint(i), "web")
				_, err := r.Register(r.Context(), w)
				if err = errors.Join(err, r.Wait(r.Context(), w.ID)); i > 0 {
					err = errors.Join(err, r.Remove(w.ID))
				}
				if err != nil {
					r.Error(err)
				}
			})
		}
		wg.Wait()
		testenv.Must(r, r.Wait(r.Context()))
		r.wantIDs("task:0:web:web:http")
	})
}
