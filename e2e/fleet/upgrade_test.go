package fleet

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var earlier = flag.String("earlier", "", "run a fleet in which some members are built from this `commit`")

func (d *datacenter) restartAs(m *member, build string) {
	m.process.Stop(d.t)
	m.program = build
	d.start(m)
}

// The first two members may be the coordinator, so each order of an upgrade has its turn.
func TestAFleetKeepsItsClaimsThroughAnUpgrade(t *testing.T) {
	if *earlier == "" {
		t.Skip("give -earlier")
	}
	old, d := testenv.BuildCommit(t, *earlier), newDatacenter(t, 1, 3)
	for _, m := range d.members {
		d.restartAs(m, old)
	}
	d.apply("v1")
	holders := map[string]string{}
	for step, builds := range [][]string{{old, old, old}, {old, old, program}, {program, program, old}, {program, program, program}} {
		for i, m := range d.members {
			d.restartAs(m, builds[i])
		}
		d.awaitAll()
		for i, m := range d.members {
			name := fmt.Sprintf("team%d-%d", step, i)
			holders[name+".example.com"] = name
			// Only this release claims a part of the host here. Its team must be let in everywhere, and no other.
			onWeb := name + "-web.example.com"
			for _, on := range []*member{m, d.members[(i+1)%3], d.members[(i+2)%3]} {
				testenv.Must(t, on.client(t).ServiceRegister(partOf(onWeb, name, "/", "web")))
				for _, other := range d.members {
					testenv.WantError(t, other.client(t).ServiceRegister(partOf(onWeb, "rival", "/", "web")), "403", "is held by")
				}
			}
			for j, on := range []*member{m, m, d.members[(i+1)%3]} {
				instance := routed(name, name+".example.com")
				instance.ID = fmt.Sprint(name, "-", j)
				testenv.Must(t, on.client(t).ServiceRegister(instance))
			}
		}
		for round := range 10 {
			host, errs := fmt.Sprintf("race%d-%d.example.com", step, round), make([]error, 3)
			var racing sync.WaitGroup
			for i, m := range d.members {
				racing.Go(func() {
					errs[i] = m.client(t).ServiceRegister(routed(fmt.Sprintf("racer%d-%d-%d", step, round, i), host))
				})
			}
			racing.Wait()
			if winners := slices.DeleteFunc(errs, func(err error) bool { return err != nil }); len(winners) != 1 {
				t.Fatalf("%s has %d winners", host, len(winners))
			}
		}
		for host, holder := range holders {
			d.awaitHolder(host, holder)
			for _, m := range d.members {
				d.wantRefused(m, host, holder)
			}
		}
		for i, m := range d.members {
			name := fmt.Sprintf("file%d-%d", step, i)
			d.declare(m, "brief", fmt.Sprintf(`service { name = %q, port = 80, tags = ["urlprefix-%[1]s.example.com/"] }`, name))
			d.awaitHolder(name+".example.com", name)
			d.declare(m, "brief", fmt.Sprintf(`service { name = %q, port = 80 }`, name))
			d.awaitHolder(name+".example.com", "")
		}
	}
}

func TestTeamsWithNestedPathsMoveThroughAnUpgrade(t *testing.T) {
	if *earlier == "" {
		t.Skip("give -earlier")
	}
	old, d := testenv.BuildCommit(t, *earlier), newDatacenter(t, 1, 3)
	d.restartAs(d.members[0], old)
	d.restartAs(d.members[1], old)
	d.apply("v1")
	d.awaitAll()
	for _, entryPoint := range []string{"", "web"} {
		host := "nested" + entryPoint + ".example.com"
		shop, pay := partOf(host, "shop", "/", entryPoint), partOf(host, "pay", "/pay/cards", entryPoint)
		testenv.Must(t, d.members[0].client(t).ServiceRegister(shop))
		testenv.Must(t, d.members[1].client(t).ServiceRegister(pay))

		upgraded := d.members[2].client(t)
		testenv.Must(t, upgraded.ServiceRegister(shop))
		testenv.Must(t, upgraded.ServiceRegister(pay))
		testenv.WantError(t, upgraded.ServiceRegister(partOf(host, "rival", "/rival", entryPoint)), "403", `is held by "shop"`)
	}
}

func TestAPlanWorksInAFleetOfTwoVersions(t *testing.T) {
	if *earlier == "" {
		t.Skip("give -earlier")
	}
	old, d := testenv.BuildCommit(t, *earlier), newSite(t)
	d.add("new", `service { name = "New_API" }`, "")
	d.restartAs(d.add("old", `service { name = "Old_API" }`, ""), old)
	d.awaitInCatalog("New_API")
	d.awaitInCatalog("Old_API")
	d.setMode("r", "naming", "ratchet")
	testenv.WantText(t, d.apply("r"), "+ New_API: ", "+ Old_API: ", "lab/old is too old to read a baseline", "is in force")

	d.setMode("strict", "naming", "enforce")
	byOld := testenv.Start(t, d.dir, d.env, old, "fleet", "apply", "strict", signed, "--yes", "--watch=0s", "--config=member.hcl")
	testenv.WantText(t, d.finish(byOld, 0), "2 newly denied", "is in force")
}

func TestAReleaseThatIsNoLongerValidStaysInForceThroughAnUpgrade(t *testing.T) {
	if *earlier == "" {
		t.Skip("give -earlier")
	}
	old, d := testenv.BuildCommit(t, *earlier), newSite(t)
	m := d.add("shop", numbered(1, "s"), "")
	d.restartAs(m, old)
	d.release("lax", `params = { n = 1, n = 2 }`, `defaults := {"n": 0}
		deny contains "too late" if { input.service.name == "late"; not data.exempt[input.service.name] }`)
	d.finish(testenv.Start(t, d.dir, d.env, old, "fleet", "apply", "lax", signed, "--yes", "--watch=0s", "--config=member.hcl"), 0)

	d.restartAs(m, program)
	d.declare(m, "late", `service { name = "late" }`)
	d.awaitOnNode(m, "too late")
	d.awaitOnNode(d.add("new", `service { id = "later", name = "late" }`, ""), "too late")
	d.run(2, "fleet", "plan", "lax", signed)
	d.release("mended", "", `deny contains "too late" if input.service.name == "late"`)
	d.apply("mended")
}
