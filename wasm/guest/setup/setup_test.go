package setup

import (
	"errors"
	"testing"

	"github.com/policy-registrar/registrar/wasm/guest"
)

func TestParametersAreAcceptedUntilAFunctionRefusesThem(t *testing.T) {
	defer OnConfigure(configurer)
	if refusal := guest.TakeParams([]byte("{}"), configurer); len(refusal) > 0 {
		t.Errorf("without a function: %s", refusal)
	}
	OnConfigure(func(guest.Values) error { return errors.New("no table") })
	if refusal := string(guest.TakeParams([]byte("{}"), configurer)); refusal != `{"error":"no table"}` {
		t.Errorf("got %q", refusal)
	}
}
