//go:build linux

// Package takeover follows docs/takeover.md in a datacenter with real Consul, Nomad, Patroni and Traefik,
// and then lets things happen to it.
package takeover

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) {
	if page := os.Getenv(pageVariable); page != "" {
		fmt.Println(runTask(page))
		os.Exit(1)
	}
	os.Exit(testenv.Isolated(m, "consul", "curl", "nomad", "patroni", "traefik"))
}

func TestTakeOverARunningDatacenter(t *testing.T) {
	testenv.NeedIsolation(t)
	began := time.Now()
	d := newDatacenter(t)
	ci := d.prepare()
	steps := []struct {
		name string
		play func()
	}{
		{"follow the guide", func() { d.takeOver(ci) }},
		{"drain a node", d.drain},
		{"scale and redeploy a violator", d.redeploy},
		{"lose a data directory", d.loseData},
		{"switch Patroni over", d.switchOver},
	}
	for _, step := range steps {
		t.Logf("%.0f s: %s", time.Since(began).Seconds(), step.name)
		step.play()
		// The newcomers go first, so that no refusal rests on what the scripts have just told the gateways.
		d.wantNewcomersRefused()
		d.runScripts()
		d.awaitHealthy()
		d.wantNothingRefused()
	}

	// After all that, CI finds no collision, no violation that the baseline lacks, and nothing that would be refused.
	ci.replay(`$ registrar claims
…host www.example.com      shop …
$ registrar audit --config release/registrar.hcl
… instances: 0 denied…
$ registrar baseline --config release/registrar.hcl
…release/baseline.hcl is unchanged. It has 11 known violations, from 16 services
$ registrar fleet plan release --signing-key fleet.key
…: 0 newly denied, 0 rewritten`)

	// Each kind of client has been judged, so the logs would have shown a refusal.
	for _, id := range []string{billing.service, d.replica.ServiceID(), "reports", "/ledger/pay-ledger"} {
		testenv.Eventually(t, "a gateway has written "+id, func() bool {
			return slices.ContainsFunc(d.wantNothingRefused(), func(w string) bool { return strings.Contains(w, id) })
		})
	}
}

// takeOver follows the guide, which must restart no job.
func (d *datacenter) takeOver(ci *runner) {
	before := d.allocations()
	d.followGuide(ci)
	byID := cmpopts.SortSlices(func(a, b allocation) bool { return a.ID < b.ID })
	if diff := cmp.Diff(before, d.allocations(), byID); diff != "" || len(before) == 0 {
		d.t.Errorf("Nomad's %d allocations have changed (-before +after):\n%s", len(before), diff)
	}
}

// drain moves the second node's jobs to the third, under new IDs.
func (d *datacenter) drain() {
	n := d.nodes[1]
	n.nomad.Run("", "node", "drain", "-self", "-enable", "-yes", "-detach")
	d.awaitJob(shopWeb, 2, "v1", n.name)
	d.awaitJob(billing, 2, "v1", n.name)
	n.nomad.Run("", "node", "drain", "-self", "-disable", "-yes", "-detach")
}

func (d *datacenter) redeploy() {
	d.nomad().Run("", "job", "scale", "-detach", billing.name, "3")
	d.awaitJob(billing, 3, "v1")
	d.submit(billing, 3, "v2")
	d.awaitJob(billing, 3, "v2")
}

// loseData strikes the node with the primary and most of the scripts. It does not wait for the next process,
// since clients do not: their calls queue at the socket.
func (d *datacenter) loseData() {
	n := d.nodes[0]
	n.registrar.Signal(d.t, os.Kill)
	n.registrar.Wait()
	testenv.Must(d.t, os.RemoveAll(n.path(dataDir)))
	n.start("registrar")
}

// switchOver has both members register again, the old primary after it has deregistered.
func (d *datacenter) switchOver() {
	d.switchedOver.Store(true)
	d.primary.SwitchOver(d.replica)
	d.primary, d.replica = d.replica, d.primary
	d.awaitHealthy()
}
