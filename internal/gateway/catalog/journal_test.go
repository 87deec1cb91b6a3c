package catalog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

func TestTheJournalIsBounded(t *testing.T) {
	for reason, most := range map[string]int{"": maxEntries, strings.Repeat("x", maxBytes/4): 3} {
		var j Journal
		var gone []string
		for i := range most + 2 {
			_, forgotten := j.Wrote(Written{Status: core.Status{ID: fmt.Sprint(i), Reason: reason}})
			gone = append(gone, forgotten...)
		}
		if kept := len(j.Statuses(time.Now())); kept != most || fmt.Sprint(gone) != "[0 1]" {
			t.Errorf("%d of %d were kept, and %q forgotten", kept, most, gone)
		}
	}
}

func TestARefusalPassesAndTheWriteBeforeItStays(t *testing.T) {
	web, now := core.Service{ID: "web", Name: "web", Port: 1}, time.Now()
	s := &Subject{Place: consulwire.Place{Node: "n"}, Version: Version{Service: web}, Before: &Version{Service: web}}
	var j Journal
	j.Wrote(Written{Status: core.Status{ID: s.ID(), State: core.StateSynced}, Service: web, Caller: ledger.Caller{Attributes: map[string]any{"address": "a"}}})
	j.Refused(core.Status{ID: s.ID(), State: core.StateRetained, Since: now})
	if soon, later := j.Statuses(now)[0].State, j.Statuses(now.Add(refusalLife))[0].State; soon != core.StateRetained || later != core.StateSynced {
		t.Errorf("it is %s, and later %s", soon, later)
	}
	if caller := j.RegisteredBy(s); caller.Origin() != "a" {
		t.Errorf("it was registered by %v", caller)
	}
	s.Before.Service.Port = 2
	if caller := j.RegisteredBy(s); caller.IsKnown() {
		t.Errorf("a write by another door is put down to %v", caller)
	}
}

func TestEntryIDs(t *testing.T) {
	for want, place := range map[string]consulwire.Place{
		"/n/a/b":             {Node: "N", Namespace: "default"},
		"/n%2Fa/a/b":         {Node: "n/a"},
		"/n?dc=dc2&ns=x/a/b": {Node: "n", Datacenter: "dc2", Namespace: "x"},
	} {
		if got := EntryID(place, "A/b"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
