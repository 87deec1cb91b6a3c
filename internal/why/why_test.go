package why

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func denial(c model.Claim) string {
	c.Key = "k"
	d := claims.Settle(model.Decision{}, []model.Claim{c})
	return slices.Concat(d.Denials, d.Warnings)[0].Message
}

func TestAnExcerptTellsNothingOfOtherServices(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	token := agent.Token(t, "shop", `service_prefix "shop-" { policy = "read" }`)
	provider, err := consul.New(consul.Options{Address: agent.Address, Token: model.Secret(token.SecretID)})
	testenv.Must(t, err)
	defer provider.Close()
	listing := Listing{Lists: []List{{Node: "a", Services: []fleet.Refusal{
		{ID: "1", Name: "shop-web", Origin: "pay.hcl", Reason: "mine"},
		{ID: "2", Name: "SHOP-web", Reason: "another case"},
		{ID: "3", Name: "shop-web", Namespace: "pay", Reason: "another namespace"},
		{ID: "shop-web", Name: "pay-api", Reason: "only the ID"},
		{ID: "5", Name: "shop-web", AdmittedName: "pay-web", Reason: "renamed away"},
		{ID: "6", Name: "pay", AdmittedName: "shop-web", Reason: `"pay" is renamed`},
		{ID: "7", Name: "shop-web", State: model.StateConflict, Reason: "check id belongs to pay-api"},
		{ID: "8", Name: "shop-web", Reason: denial(model.Claim{HeldBy: `pay-"api`, Holder: "shop-web", Lost: true})},
		{ID: "9", Name: "shop-web", Reason: denial(model.Claim{HeldBy: "pay-api", Holder: "shop-web"})},
		{ID: "10", Name: "shop-web", Reason: `"k" is held by "pay-a…`},
		{ID: "11", Name: "shop-web", Reason: denial(model.Claim{HeldBy: "shop-api", Holder: "shop-web", Lost: true})},
	}}}}

	excerpt, err := listing.Excerpt(t.Context(), consulapi.Client{Consul: provider}, Question{Name: "shop-web"})
	testenv.Must(t, err)
	var ids []string
	for _, r := range excerpt.Lists[0].Services {
		ids = append(ids, r.ID)
		if strings.Contains(r.Name+r.AdmittedName+r.Origin+r.Reason, "pay") {
			t.Errorf("%+v tells of another service", r)
		}
	}
	if !slices.Equal(ids, []string{"1", "6", "7", "8", "9", "10", "11"}) || len(excerpt.Unseen) != 1 {
		t.Fatalf("got %+v", excerpt)
	}
	testenv.WantText(t, excerpt.Lists[0].Services[3].Reason, `"k" is held by another holder, so "shop-web" cannot have it`)
	testenv.WantText(t, excerpt.Lists[0].Services[6].Reason, `"k" is held by "shop-api"`)

	agent.Stop()
	if excerpt, err := listing.Excerpt(t.Context(), consulapi.Client{Consul: provider}, Question{Name: "shop-web"}); err == nil || excerpt.Lists != nil {
		t.Errorf("without an agent: %+v, %v", excerpt, err)
	}
}

func TestAFloodOfCallersSharesOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		shared := Shared{Read: func(context.Context) Listing {
			reads.Add(1)
			time.Sleep(100 * time.Millisecond)
			return Listing{Unseen: []string{"a failure is shared too"}}
		}}
		var callers sync.WaitGroup
		for range 2000 { // in two seconds
			callers.Go(func() {
				if listing, err := shared.Listing(t.Context()); err != nil || len(listing.Unseen) != 1 {
					t.Errorf("got %+v, %v", listing, err)
				}
			})
			time.Sleep(time.Millisecond)
		}
		callers.Wait()
		if reads.Load() != 2 {
			t.Errorf("%d reads; want 2", reads.Load())
		}
	})
}
