package shared_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// slowWire fails each transaction with a verb while it is slow, and keeps the first to deliver it late.
type slowWire struct {
	consulapi.Consul
	verb   string
	isSlow atomic.Bool
	kept   chan any
}

func throughSlowWire(f fleet.Fleet, verb string) (fleet.Fleet, *slowWire) {
	wire := &slowWire{Consul: f.KV.Consul, verb: verb, kept: make(chan any, 1)}
	wire.isSlow.Store(true)
	f.KV.Consul = wire
	return f, wire
}

func (w *slowWire) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	if !w.isSlow.Load() || !strings.Contains(fmt.Sprint(body), "{"+w.verb+" ") {
		return w.Consul.Call(ctx, method, path, query, body)
	}
	select {
	case w.kept <- body:
	default:
	}
	return nil, 0, errors.New("no answer")
}

func (w *slowWire) deliver(t *testing.T, body any) {
	_, _, err := w.Consul.Call(t.Context(), "PUT", "txn", nil, body)
	testenv.Must(t, err)
}

func TestALateTransactionDoesNotFreeAKeyThatWasTakenAgain(t *testing.T) {
	f, _ := newFleet(t)
	slow, wire := throughSlowWire(f, "delete-cas")
	m := start(t, slow, "n1", t.TempDir())
	for range 2 { // the second write must differ from the first, too
		testenv.Must(t, m.register("web", claim("shop", "host")))
		m.Withdraw(id("web"))
		freeing := <-wire.kept
		testenv.Must(t, m.register("web", claim("shop", "host")))
		wire.deliver(t, freeing)
		wantLost(t, start(t, f, "n2", t.TempDir()).register("rival", claim("blog", "host")))
	}
}
