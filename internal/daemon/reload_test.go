package daemon

import (
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/gateway"
)

func TestAReloadKeepsTheSettingsThatNeedARestart(t *testing.T) {
	for _, c := range []struct {
		gateway *gateway.Gateway
		fixed   []string
		agent   string
	}{
		{nil, []string{"owner", "data_dir", "local"}, "other"},
		{&gateway.Gateway{}, []string{"owner", "data_dir", "local", "consul"}, ""},
	} {
		d, next := &daemon{config: config.Default(), gateway: c.gateway}, config.Default()
		next.Services.Owner, next.DataDir, next.Local = "shop", "data", &config.Local{}
		next.Services.Consul.Address, next.Services.Adopt = "other", true
		fixed := d.keepFixedSettings(&next)
		if !slices.Equal(fixed, c.fixed) || next.Services.Owner != "default" || next.DataDir != "" || next.Local != nil ||
			next.Services.Consul.Address != c.agent || !next.Services.Adopt {
			t.Errorf("%q: %+v", fixed, next)
		}
	}
}
