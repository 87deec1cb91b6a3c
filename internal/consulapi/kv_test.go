package consulapi_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func connect(t *testing.T, agent *testenv.Agent, token string) consulapi.Client {
	provider, err := consul.New(consul.Options{Address: agent.Address, Token: model.Secret(token)})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	return consulapi.Client{Consul: provider}
}

func TestATransactionIsAllOrNothing(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, testenv.Consul(t, testenv.AgentOptions{}), ""), t.Context()
	written, err := c.Do(ctx, consulapi.Replace("denied", consulapi.Entry{}, []byte("1")))
	testenv.Must(t, err)
	for _, value := range [][]byte{[]byte("2"), nil} {
		if _, err := c.Do(ctx, consulapi.Replace("b", consulapi.Entry{}, []byte("2")), consulapi.Replace("denied", consulapi.Entry{}, value)); !errors.Is(err, consulapi.ErrConflict) {
			t.Errorf("no conflict: %v", err)
		}
	}
	if all, err := c.GetAll(ctx, []string{"denied", "b"}); err != nil || len(all) != 1 || string(all["denied"].Value) != "1" {
		t.Errorf("%v, %v", all, err)
	}
	_, err = c.Do(ctx, consulapi.Replace("denied", written[0], nil))
	testenv.Must(t, err)
	if entries, index, err := c.List(ctx, "d", 0, 0); err != nil || len(entries) > 0 || index == 0 {
		t.Errorf("%v at %d, %v", entries, index, err)
	}
	if may, err := c.Permits(ctx, consulapi.Right{Resource: "key", Segment: "a", Access: "write"}); !may || err != nil {
		t.Errorf("without ACLs: %t, %v", may, err)
	}
}

func TestAMissingRightIsNotAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	c, ctx := connect(t, agent, agent.Token(t, "own", `key_prefix "own/" { policy = "write" }`).SecretID), t.Context()
	_, _, err := c.List(ctx, "other/", 0, 0)
	testenv.WantError(t, err, "Permission denied")
	_, err = c.Do(ctx, consulapi.Replace("other/a", consulapi.Entry{}, []byte("1")))
	testenv.WantError(t, err, "may not use the key other/a")

	rights := slices.Repeat([]consulapi.Right{{Resource: "key", Segment: "own/a", Access: "write"}}, consulapi.MaxOps+1)
	if may, err := c.Permits(ctx, rights...); !may || err != nil {
		t.Errorf("its own: %t, %v", may, err)
	}
	if may, err := c.Permits(ctx, append(rights, consulapi.Right{Resource: "key", Segment: "other/a", Access: "read"})...); may || err != nil {
		t.Errorf("another's: %t, %v", may, err)
	}
}
