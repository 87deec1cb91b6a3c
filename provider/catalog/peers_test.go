package catalog_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	lockKey = "registrar/catalog/externals/files"
	// shortGrace is for tests that wait until it is over, and longGrace for those in which it must not be.
	shortGrace, longGrace = time.Second, time.Hour
)

func newLabWith(t *testing.T, grace time.Duration) *lab {
	l := newLab(t, testenv.AgentOptions{})
	l.grace = grace
	return l
}

// served is a service at an endpoint, with a check of the same ID.
func served(node, id string, at *endpoint) model.Entry {
	e := entry(node, id, at.check(id))
	e.Node.Address, e.Service.Port = "127.0.0.1", at.port
	return e
}

func onPort(port int) model.Entry {
	e := entry("n", "db")
	e.Service.Port = port
	return e
}

func (l *lab) awaitPort(port int) {
	l.Helper()
	testenv.Eventually(l, "the port is written", func() bool {
		n := l.node("n")
		return n != nil && n.Services["db"] != nil && n.Services["db"].Port == port
	})
}

func (l *lab) wantPort(port int) {
	l.Helper()
	if got := l.node("n").Services["db"].Port; got != port {
		l.Fatalf("the port is %d, not %d", got, port)
	}
}

func (l *lab) awaitRecord(text string) {
	l.Helper()
	testenv.Eventually(l, "the record has "+text, func() bool {
		pair, _, err := l.agent.KV().Get(lockKey+"/files", nil)
		return err == nil && pair != nil && strings.Contains(string(pair.Value), text)
	})
}

// join starts a second process, and waits until the leader counts it and knows its files.
func (l *lab) join(name string, entries ...model.Entry) *process {
	p := l.run(name, entries...)
	l.awaitRecord(`"processes":2`)
	testenv.Eventually(l, "every process has named its files", func() bool {
		pairs, _, err := l.agent.KV().List(lockKey+"/processes/", nil)
		for _, pair := range pairs {
			if value := string(pair.Value); !strings.Contains(value, `"files":"`) || strings.Contains(value, `"files":""`) {
				return false
			}
		}
		return err == nil && len(pairs) == 2
	})
	return p
}

func (l *lab) awaitErr(p *process, text string) {
	l.Helper()
	var err error
	if !testenv.Poll(func() bool {
		err = p.provider.Leadership(source.Name).Err
		return text == "" && err == nil || text != "" && err != nil && strings.Contains(err.Error(), text)
	}) {
		l.Fatalf("got %v, want %q", err, text)
	}
}

func (l *lab) awaitOutput(node, id, status, output string) {
	l.Helper()
	if !testenv.Poll(func() bool {
		c := l.check(node, id)
		return c.Status == status && strings.Contains(c.Output, output)
	}) {
		l.Fatalf("got %+v, want %s with %q", l.check(node, id), status, output)
	}
}

func TestAFailoverKeepsTheNewerFiles(t *testing.T) {
	l := newLabWith(t, shortGrace)
	a := l.run("a", onPort(1), entry("n", "gone"))
	l.awaitTrouble(a, "")
	b := l.join("b", onPort(1), entry("n", "gone"))
	l.declare(a, onPort(2))
	l.awaitPort(2)
	l.awaitTrouble(a, "")
	a.stop()

	const replaced = "its files may not be the newest: newer ones have replaced them"
	l.awaitErr(b, replaced)
	l.awaitTrouble(b, "pending /n/db: this process leads, and changes no service")
	b.stop()
	b = l.run("b", onPort(1), entry("n", "gone"))
	l.awaitErr(b, replaced)
	l.run("a", onPort(2))
	l.awaitErr(b, "a has other files")
	if l.wantPort(2); l.node("n").Services["gone"] != nil {
		t.Error("a deleted service is back")
	}

	l.declare(b, onPort(2))
	l.awaitErr(b, "")
	l.declare(b, onPort(3))
	l.awaitPort(3)
}

func TestGoingBackOnPurpose(t *testing.T) {
	for title, goBack := range map[string]func(*lab){
		"all are restarted": func(l *lab) { l.run("a", onPort(1)) },
		"the record is deleted": func(l *lab) {
			_, err := l.agent.KV().Delete(lockKey+"/files", nil)
			testenv.Must(l, err)
		},
	} {
		t.Run(title, func(t *testing.T) {
			l := newLabWith(t, shortGrace)
			a := l.run("a", onPort(1))
			l.awaitPort(1)
			b := l.join("b", onPort(1))
			l.declare(a, onPort(2))
			l.awaitPort(2)
			a.stop()
			l.awaitErr(b, "run 2 processes with them, or delete the key "+lockKey+"/files")
			goBack(l)
			l.awaitPort(1)
		})
	}
}

func TestAStandbyWithNewerFilesWritesAtOnce(t *testing.T) {
	l := newLabWith(t, longGrace)
	a := l.run("a", onPort(1))
	l.awaitPort(1)
	l.declare(l.join("b", onPort(1)), onPort(2))
	a.stop()
	l.awaitPort(2)
}

func TestFilesOfUnknownAgeWaitForTheLastLeader(t *testing.T) {
	l := newLabWith(t, longGrace)
	a := l.run("a", onPort(2))
	l.awaitPort(2)
	b := l.join("b", onPort(1))
	a.stop()
	l.awaitErr(b, "a process that has left may be back")
	l.wantPort(2)
	l.run("a", onPort(1))
	l.awaitPort(1)
}

func TestADeploymentThatOverlapsIsNotHeldUp(t *testing.T) {
	l := newLabWith(t, longGrace) // so that a never takes b for one that was left behind
	a := l.run("a", onPort(1))
	l.awaitPort(1)
	l.grace = shortGrace
	l.join("b", onPort(2))
	a.stop()
	l.awaitPort(2)
}

func TestAProcessThatStaysAloneWithItsFilesIsPassedOver(t *testing.T) {
	l := newLabWith(t, shortGrace)
	a := l.run("a", onPort(2))
	l.awaitPort(2)
	b := l.join("b", onPort(1))
	l.awaitRecord(`"passed"`)
	a.stop()
	l.awaitErr(b, "newer ones have replaced them")
	l.wantPort(2)
}

func TestOneProcessAloneNeverWaits(t *testing.T) {
	l := newLabWith(t, longGrace)
	for _, port := range []int{1, 2, 1} {
		a := l.run("a", onPort(port), entry("n", strings.Repeat("x", port)))
		l.awaitPort(port)
		l.awaitTrouble(a, "")
		if services := l.node("n").Services; len(services) != 2 {
			t.Fatalf("what was deleted during the restart is left: %v", services)
		}
		a.stop()
	}

	a := l.run("a")
	testenv.Eventually(t, "a leads", a.leads)
	l.awaitTrouble(a, "withdrawn /n/db: kept, since the files of this process never declared it")
}

func TestALeaderOfTheLastReleaseIsWaitedFor(t *testing.T) {
	l := newLabWith(t, longGrace)
	l.apply(onPort(2))
	// It holds the lock, and has no other key.
	var session struct{ ID string }
	_, err := l.agent.Raw().Write("/v1/session/create", map[string]string{"LockDelay": "1ms", "Behavior": "delete"}, &session, nil)
	testenv.Must(t, err)
	_, _, err = l.agent.KV().Acquire(&api.KVPair{Key: lockKey, Value: []byte(`"old"`), Session: session.ID}, nil)
	testenv.Must(t, err)
	var hasWatched atomic.Bool
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if query := r.URL.Query(); query.Has("recurse") && query.Has("index") {
			hasWatched.Store(true)
		}
		agent.ServeHTTP(w, r)
	})
	b := l.run("b", onPort(1))
	testenv.Eventually(t, "b has seen it lead", hasWatched.Load)

	_, err = l.agent.Session().Destroy(session.ID, nil)
	testenv.Must(t, err)
	l.awaitErr(b, "the last leader, of an earlier release, may be back")
	l.wantPort(2)
}

func TestWhatOnlyAStandbyDeclaresIsKeptAndProbed(t *testing.T) {
	l := newLabWith(t, shortGrace)
	target := l.endpoint()
	older := []model.Entry{served("n", "db", l.endpoint())}
	newer := []model.Entry{older[0], served("n", "new", target)}
	a := l.run("a", older...)
	l.awaitTrouble(a, "")
	b := l.join("b", newer...)
	l.apply(newer...)
	l.awaitStatus("n", "new", "passing")
	l.awaitTrouble(a, "withdrawn /n/new: kept, since the files of this process never declared it, and those of another may")
	target.fail()
	l.awaitStatus("n", "new", "critical")

	b.stop()
	l.awaitTrouble(a, "it is newer than they are")
	l.awaitOutput("n", "new", "critical", "no running process has the definition of this check, and the service's port is open")
}

func TestNothingPassesThatNobodyProbes(t *testing.T) {
	l := newLabWith(t, shortGrace)
	target := l.endpoint()
	db := served("n", "db", target)
	a := l.run("a", db)
	l.awaitStatus("n", "db", "passing")
	a.stop()

	edited := served("n", "db", target)
	edited.Service.Checks[0].Interval = "2s"
	l.engine.Admitter = providertest.AdmitFunc(func(req model.Request) model.Decision {
		if req.Service.Checks[0].Interval != "1s" {
			return model.Decision{Verdict: model.Deny, Denials: []model.Message{{Message: "no"}}}
		}
		return model.Decision{Verdict: model.Allow, Service: req.Service}
	})
	a = l.run("a", edited)
	l.awaitTrouble(a, "retained /n/db")
	l.awaitOutput("n", "db", "warning", "the service's port is open")
	l.awaitErr(a, `no running process has the definition of check "db" on node "n"`)

	l.declare(a, db)
	l.awaitStatus("n", "db", "passing")
	l.awaitErr(a, "")
	a.stop()

	target.close()
	l.run("a", edited)
	l.awaitOutput("n", "db", "critical", "connection refused")
}

func TestARenameLeavesNoGap(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	at := func(node, id string, port int, checks ...model.Check) model.Entry {
		e := entry(node, id, checks...)
		e.Service.Name, e.Service.Port = "db", port
		return e
	}
	passing := idle("first")
	passing.Status = model.Passing
	l.apply(at("old", "db", 1, passing))
	for _, step := range []struct {
		what        string
		entry       model.Entry
		check, want string
	}{
		{"another node", at("new", "db", 1, idle("first")), "first", "passing"},
		{"another ID", at("new", "db-1", 1, idle("second")), "second", "passing"},
		{"another ID of the check", at("new", "db-1", 1, idle("third")), "third", "passing"},
		{"one more check", at("new", "db-1", 1, idle("third"), idle("added")), "added", "critical"},
		{"a critical service on another node", at("last", "db-1", 1, idle("third")), "third", "critical"},
	} {
		l.apply(step.entry)
		if got := l.check(step.entry.Node.Name, step.check).Status; got != step.want {
			t.Errorf("%s: the check is %s", step.what, got)
		}
	}

	l.apply(at("twin", "db", 3, passing))
	l.apply(at("elsewhere", "db", 2, idle("first")))
	if got := l.check("elsewhere", "first").Status; got != "critical" {
		t.Errorf("at another port the check is %s", got)
	}
}

func TestANewCheckIsProbedAtOnceAndShowsItsCause(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	up, down := l.endpoint(), l.endpoint()
	down.fail()
	rare, failing := served("n", "rare", up), served("n", "failing", down)
	rare.Service.Checks[0].Interval = "24h"
	failing.Service.Checks[0].FailuresBeforeCritical = 100
	failing.Service.Checks[0].Header = map[string][]string{"Authorization": {"hunter2"}} // which the answer's body repeats
	l.run("a", rare, failing)
	l.awaitStatus("n", "rare", "passing")
	l.awaitOutput("n", "failing", "critical", "500")
	before := l.check("n", "failing")
	if down.awaitProbes(t, 2); before.Output != "HTTP GET: 500 Internal Server Error" || l.check("n", "failing").ModifyIndex != before.ModifyIndex {
		t.Errorf("the check was %+v, and is %+v", before, l.check("n", "failing"))
	}
	down.close()
	l.awaitOutput("n", "failing", "critical", "connection refused")
}

func TestAStandbyThatCannotAnswerHidesNoOutage(t *testing.T) {
	l := newLabWith(t, shortGrace)
	target := l.endpoint()
	db, other := served("n", "db", target), served("n", "other", l.endpoint())
	l.awaitTrouble(l.run("a", other), "")
	l.proxy = testenv.NewProxy(t, l.agent)
	l.join("b", db)
	l.apply(other, db)
	l.awaitStatus("n", "db", "passing") // by the result of b, which alone has the definition

	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodPut && strings.HasPrefix(r.URL.Path, "/v1/kv/") {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		agent.ServeHTTP(w, r)
	})
	target.close()
	l.awaitStatus("n", "db", "critical")
}

func TestALostDefinitionAloneTakesNothingOutOfDNS(t *testing.T) {
	l := newLabWith(t, shortGrace)
	check := idle("alive")
	check.Status = model.Passing
	portless := entry("n", "saas", check)
	portless.Service.Port = 0
	l.apply(portless)

	a := l.run("a")
	testenv.Must(t, a.Publish(source, model.Snapshot{Partial: true}))
	l.awaitOutput("n", "alive", "warning", "the service has no port to try")
}

func TestAServiceThatWasDeclaredTwiceIsStillProbed(t *testing.T) {
	l := newLabWith(t, longGrace)
	target := l.endpoint()
	db := served("n", "db", target)
	a := l.run("a", db)
	l.awaitStatus("n", "db", "passing")
	copied := db
	copied.Origin = "copy.hcl"
	l.declare(a, db, copied)
	l.awaitTrouble(a, "is also declared at")
	l.declare(a, db)
	l.awaitTrouble(a, "")
	target.fail()
	l.awaitStatus("n", "db", "critical")
}

func TestOnlyALeaderWhoseSessionRanOutIsNotAwaitedAgain(t *testing.T) {
	for _, isKilled := range []bool{true, false} {
		t.Run(fmt.Sprint("killed: ", isKilled), func(t *testing.T) {
			l := newLabWith(t, longGrace)
			target := l.endpoint()
			db, link := served("n", "db", target), l.proxy
			a := l.run("a", db)
			l.awaitStatus("n", "db", "passing")
			l.proxy = testenv.NewProxy(t, l.agent)
			b := l.join("b", db)
			target.fail()
			l.awaitStatus("n", "db", "critical") // so b has read the keys of a
			target.failures.Store(0)
			l.awaitStatus("n", "db", "passing")

			if !isKilled {
				a.stop()
				target.fail()
				l.awaitErr(b, "keeps its status while the result of a process that has just left is awaited")
				l.awaitStatus("n", "db", "passing")
				return
			}
			keys, _, err := l.agent.KV().List(lockKey, nil)
			testenv.Must(t, err)
			link.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
			a.stop()
			for _, key := range keys {
				if key.Key == lockKey || strings.Contains(string(key.Value), `"name":"a"`) {
					_, err = l.agent.Session().Destroy(key.Session, nil)
					testenv.Must(t, err)
				}
			}
			target.fail()
			l.awaitStatus("n", "db", "critical")
		})
	}
}

func TestTheLeaderKnowsAnInheritedStatusBeforeTheNextResync(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.engine.Resync = time.Hour
	at := func(port int, node, id, check string, status model.Health) model.Entry {
		e := entry(node, id, idle(check))
		e.Service.Name, e.Service.Port, e.Service.Checks[0].Status = "db", port, status
		return e
	}
	before := []model.Entry{at(1, "old", "a", "a", model.Passing), at(2, "n", "b", "b", model.Passing), at(3, "n", "c", "c", model.Passing)}
	renamed := []model.Entry{at(1, "new", "a", "a", ""), at(2, "n", "b2", "b2", ""), at(3, "n", "c", "c2", "")}
	l.apply(before...)
	a := l.run("a", before...)
	l.awaitRecord(`"processes":1`)
	for i, e := range renamed {
		l.declare(a, slices.Concat(renamed[:i+1], before[i+1:])...)
		check := e.Service.Checks[0].ID
		testenv.Eventually(t, "the engine has "+check+" as passing", func() bool {
			o, _ := a.ObservedIn(model.ScopedID{Node: e.Node.Name, ID: e.Service.ID})
			return len(o.Checks) == 1 && o.Checks[0].ID == check && o.Health() == model.Passing
		})
	}
}
