package audit_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// portHook quotes and claims each port. While it is broken, it fails on port 1.
type portHook struct {
	calls    atomic.Int64
	isBroken bool
}

func (h *portHook) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	h.calls.Add(1)
	s := in.Service
	if h.isBroken && s.Port == 1 {
		return hooks.Validation{}, errors.New("broken")
	}
	v := hooks.Validation{Warn: []string{fmt.Sprint(s.Address, s.Port)}}
	if s.Port > 1 {
		v.Claims = []hooks.Claim{{Key: fmt.Sprint(s.Port), Holder: s.Name}}
	}
	return v, nil
}

// randomGroup is one of two services, or of their sidecars, on some of three nodes.
func randomGroup(r *rand.Rand, group int) (instances []consul.Instance) {
	for node := range r.IntN(4) {
		name := fmt.Sprint("s", group%2)
		s := model.Service{ID: name, Name: name, Address: fmt.Sprint("10.0.0.", r.IntN(2)), Port: r.IntN(4)}
		if group >= 2 {
			s.ID, s.Name, s.Address = name+"-sidecar-proxy", name+"-sidecar-proxy", "" // it takes its parent's
			s.Kind, s.Proxy = "connect-proxy", &model.Proxy{DestinationServiceName: name, DestinationServiceID: name}
		}
		instances = append(instances, consul.Instance{Node: model.Node{Name: fmt.Sprint("n", node)}, Service: s})
	}
	return instances
}

func TestARepeatedAuditFindsWhatAWholeOneDoes(t *testing.T) {
	hook := &portHook{}
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "ports", Validator: hook}}})
	testenv.Must(t, err)
	r := rand.New(rand.NewPCG(1, 2))
	var memo audit.Memo
	groups := make([][]consul.Instance, 4)
	for round := range 300 {
		changed := r.IntN(len(groups))
		groups[changed] = randomGroup(r, changed)
		if hook.isBroken = r.IntN(4) == 0; hook.isBroken {
			memo.Run(t.Context(), groups, chain, "")
			hook.isBroken = false
		}
		got, _ := memo.Run(t.Context(), groups, chain, "")
		if want := audit.Run(t.Context(), slices.Concat(groups...), audit.Options{Chain: chain}); !reflect.DeepEqual(got, want) {
			t.Fatalf("round %d finds\n%v\nand a whole audit\n%v", round, got, want)
		}

		hook.calls.Store(0)
		groups[changed] = slices.Clone(groups[changed])
		if again, _ := memo.Run(t.Context(), groups, chain, ""); hook.calls.Load() > 0 || !reflect.DeepEqual(again, got) {
			t.Fatalf("round %d: reading the same again cost %d calls, and finds %v", round, hook.calls.Load(), again)
		}
	}
}
