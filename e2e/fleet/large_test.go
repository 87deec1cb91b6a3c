package fleet

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var large = flag.Int("large", 0, "register this `number` of routed services on one member, and log the times")

func largeDatacenter(t *testing.T) (*datacenter, *member) {
	if *large == 0 {
		t.Skip("give -large")
	}
	d := newDatacenter(t, 1, 1)
	d.apply("v1")
	return d, d.members[0]
}

func timed(t *testing.T, what string, do func()) {
	started := time.Now()
	do()
	t.Log(what, time.Since(started).Round(time.Millisecond))
}

func TestManyInstancesOfOneService(t *testing.T) {
	d, m := largeDatacenter(t)
	client := m.client(t)
	timed(t, "all are registered in", func() {
		for i := range *large {
			instance := routed("shop", "shop.example.com")
			instance.ID = fmt.Sprint("shop-", i)
			testenv.Must(t, client.ServiceRegister(instance))
		}
	})
	pairs, _, err := d.Client.KV().List("registrar/v1/claims/", nil)
	testenv.Must(t, err)
	for _, pair := range pairs {
		if n := strings.Count(string(pair.Value), `"holder"`); n > 2 { // the coordinator may have been first
			t.Errorf("%s has %d uses", pair.Key, n)
		}
	}
}

func TestANewHostBesideMany(t *testing.T) {
	d, m := largeDatacenter(t)
	client, taken := m.client(t), 0
	takeHost := func() {
		taken++
		name := fmt.Sprint("shop-", taken)
		testenv.Must(t, client.ServiceRegister(routed(name, name+".example.com")))
	}
	for range *large {
		takeHost()
	}
	timed(t, "at rest a new host takes", takeHost)
	testenv.WriteFile(t, m.dir+"/member.hcl", string(testenv.ReadFile(t, m.dir+"/member.hcl"))+"# a comment\n")
	m.process.AwaitLog(t, "reloaded", 1)
	timed(t, "after a reload it takes", takeHost)
	m.process.Stop(t)
	d.start(m)
	m.process.AwaitLog(t, " started: ", 1)
	timed(t, "after a restart it takes", takeHost)
	d.wantRefused(m, "shop-1.example.com", "shop-1")
}
