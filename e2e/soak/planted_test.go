//go:build linux

package soak

import (
	"encoding/json"
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var planted = flag.Bool("planted", false, "soak a build with each planted bug, and expect it to be caught")

const (
	listing = "func (p *Provider) Environment(ctx context.Context) (model.Environment, error) {"
	agentGo = "provider/consul/agent.go"
)

// Each bug replaces one text in one file, through go build's overlay.
var bugs = map[string]struct {
	breaks         invariant
	file, old, new string
}{
	"adopts unasked":              {foreignUntouched, "core/internal/plan/conflict.go", `== "" && p.Adopt:`, `== "" && !p.Adopt:`},
	"drops foreign checks":        {foreignUntouched, "core/internal/plan/gate.go", "return isOwnCheck(state) ||", "return true || isOwnCheck(state) ||"},
	"allows on a denial":          {noneDenied, "hooks/admission.go", "d.Verdict = model.Deny", "d.Verdict = model.Allow"},
	"allows on an error":          {noneDenied, "hooks/admission.go", "d.Verdict = model.Error", "d.Verdict = model.Allow"},
	"takes partial for complete":  {noneRemoved, "core/internal/engine/desire.go", "IsZero(), !snapshot.Partial", "IsZero(), true"},
	"removes without delay":       {noneRemoved, "internal/source/file/file.go", "removalDelay = 2 * time.Second", "removalDelay = 0"},
	"never updates":               {converges, "core/internal/plan/converge.go", "; !reflect.DeepEqual(want, got) {", "; false && !reflect.DeepEqual(want, got) {"},
	"rewrites every 3 s":          {rests, "core/internal/engine/observe.go", "r.Listed = started", "r.Listed = started; if started.Second()%3 == 0 { r.Generation++; e.markAll() }"},
	"leaks a goroutine a resync":  {flatGoroutines, agentGo, listing, listing + " go func() { select {} }()"},
	"leaks a descriptor a resync": {flatDescriptors, agentGo, listing, "var kept []*os.File\n" + listing + " f, _ := os.Open(os.DevNull); kept = append(kept, f)"},
	"leaks 128 KiB a resync":      {flatMemory, agentGo, listing, "var kept [][]byte\n" + listing + " kept = append(kept, make([]byte, 128<<10))"},

	"takes a key that another member has": {oneHolder, "internal/claims/table.go", "if !use.IsOver() && (!isOwn", "if false && (!isOwn"},
	"never starts a grace":                {graceEnds, "internal/fleet/coordinator/reconcile.go", "if !isElsewhere &&", "if isElsewhere &&"},
	"takes any signature":                 {onlySigned, "internal/fleet/signature.go", "case len(t) == 0 ||", "case len(t) >= 0 ||"},
	"takes any archive":                   {onlySigned, "internal/fleet/releases.go", "err == nil && release.Digest(archive) != ref.Digest", "false"},
	"begins before it has caught up":      {catchesUp, "internal/fleet/member.go", "if m.awaitConsul(ctx) {", "if m.Host.Begin(); backoff.Sleep(ctx, time.Second) {"},
	"writes without a fence":              {fenced, "provider/catalog/transaction.go", "ofFence == nil && j.fence != (fence{})", "false"},
}

// Without -planted, this only checks that each bug can still be planted.
func TestPlantedBugsAreCaught(t *testing.T) {
	for name, bug := range bugs {
		t.Run(name, func(t *testing.T) {
			original := filepath.Join(testenv.Root(), bug.file)
			source := string(testenv.ReadFile(t, original))
			if n := strings.Count(source, bug.old); n != 1 {
				t.Fatalf("%s has %q %d times", bug.file, bug.old, n)
			} else if !*planted {
				return
			}
			testenv.NeedIsolation(t)
			dir := t.TempDir()
			overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {original: dir + "/planted.go"}})
			testenv.WriteFile(t, dir+"/planted.go", strings.Replace(source, bug.old, bug.new, 1))
			testenv.WriteFile(t, dir+"/overlay.json", string(overlay))
			testenv.Must(t, testenv.Build(dir+"/registrar", "-overlay", dir+"/overlay.json"))

			patience = 30 * time.Second
			var broken *violation
			if slices.Contains([]invariant{oneHolder, graceEnds, onlySigned, fenced, catchesUp}, bug.breaks) {
				broken = newFleet(t, dir+"/registrar").run(*faults)
			} else {
				broken = newSoak(t, dir+"/registrar").run(*faults)
			}
			if broken == nil || broken.invariant != bug.breaks {
				t.Errorf("it should break %q, and the soak found %+v", bug.breaks, broken)
			} else {
				t.Logf("caught: %s: %s", broken.invariant, broken.detail)
			}
		})
	}
}
