package overrun_test

import (
	"runtime"
	"testing"

	"github.com/policy-registrar/registrar/internal/support/overrun"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// An empty answer from a hook is an allow, so a call that gives none must fail.
func TestACallThatDoesNotReturnIsAnError(t *testing.T) {
	for want, leave := range map[string]func(){
		"it panicked: broken":        func() { panic("broken") },
		"it ended without an answer": runtime.Goexit,
	} {
		_, err := overrun.Call(t.Context(), overrun.Code{}, func() string { return "" }, func() (int, error) {
			leave()
			return 1, nil
		})
		testenv.WantError(t, err, want)
	}
}
