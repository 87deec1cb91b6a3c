package cli

import (
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestAJobCollectsBeforeTheLimitOfItsContainer(t *testing.T) {
	const container, usersOwn = 100 << 30, 95 << 30
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for setting, want := range map[string]int64{"": 80 << 30, "95GiB": usersOwn} {
		t.Setenv("GOMEMLIMIT", setting)
		debug.SetMemoryLimit(usersOwn)
		collectBefore(memlimit.Limit(container))
		if got := debug.SetMemoryLimit(-1); got != want {
			t.Errorf("with GOMEMLIMIT=%s the limit is %d, not %d", setting, got, want)
		}
	}
}
