package claims

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// wants reads claims from "KEY=HOLDER" or "KEY=HOLDER/SERVICE". The service is the holder's namesake by default.
// A partial claim ends in its ways, as in "KEY=HOLDER:path", and an implied one in "<OTHER KEY".
func wants(texts ...string) (list []model.Claim) {
	for _, text := range texts {
		text, impliedBy, _ := strings.Cut(text, "<")
		text, partial, _ := strings.Cut(text, ":")
		key, rest, _ := strings.Cut(text, "=")
		holder, service, isNamed := strings.Cut(rest, "/")
		if !isNamed {
			service = holder
		}
		list = append(list, model.Claim{Hook: "routes", Key: key, Holder: holder, Partial: partial, ImpliedBy: impliedBy, Service: service})
	}
	return list
}

func id(name string) model.Key { return model.Key{ID: name} }

func verdictsOf(decided []model.Claim) string {
	var verdicts []string
	for _, c := range decided {
		switch {
		case c.Lost && !c.FreeAt.IsZero():
			verdicts = append(verdicts, "in the grace of "+c.HeldBy)
		case c.Lost:
			verdicts = append(verdicts, "lost to "+c.HeldBy)
		case c.HeldBy != "":
			verdicts = append(verdicts, "beside "+c.HeldBy)
		default:
			verdicts = append(verdicts, "ok")
		}
	}
	return strings.Join(verdicts, ", ")
}

func TestWhoMayTakeAKey(t *testing.T) {
	type instances map[string][]string
	for name, test := range map[string]struct {
		registered, left instances
		// wanted is by the instance "me".
		wanted []string
		want   string
	}{
		"a free key":                           {nil, nil, []string{"k=a"}, "ok"},
		"its holder's":                         {instances{"1": {"k=a"}}, nil, []string{"k=a"}, "ok"},
		"another's":                            {instances{"1": {"k=b"}}, nil, []string{"k=a"}, "lost to b"},
		"one that both have":                   {instances{"1": {"k=a"}, "2": {"k=b"}}, nil, []string{"k=a"}, "beside b"},
		"a third holder":                       {instances{"1": {"k=c"}, "2": {"k=b"}}, nil, []string{"k=a"}, "lost to b"},
		"its own, under another name":          {instances{"me": {"k=b"}}, nil, []string{"k=a"}, "ok"},
		"its own, in another case":             {instances{"ME": {"k=b"}}, nil, []string{"k=a"}, "ok"},
		"another service takes one of two IDs": {instances{"me": {"k=b"}, "2": {"k=b"}}, nil, []string{"k=a"}, "lost to b"},
		"its team is renamed":                  {instances{"me": {"k=b/web"}, "2": {"k=b/web"}}, nil, []string{"k=a/web"}, "beside b"},
		"a new instance of another team":       {instances{"2": {"k=b/web"}}, nil, []string{"k=a/web"}, "lost to b"},
		"its holder has left":                  {nil, instances{"1": {"k=a"}}, []string{"k=a"}, "ok"},
		"another has left":                     {nil, instances{"1": {"k=b"}}, []string{"k=a"}, "in the grace of b"},
		"one of two has left":                  {instances{"2": {"k=b"}}, instances{"1": {"k=b"}}, []string{"k=a"}, "lost to b"},
		"it returns to a collision":            {instances{"2": {"k=b"}}, instances{"1": {"k=a"}}, []string{"k=a"}, "beside b"},
		"it returns with a renamed team":       {nil, instances{"me": {"k=b/web"}, "2": {"k=b/web"}}, []string{"k=a/web"}, "ok"},
		"its sidecar has another holder":       {nil, nil, []string{"k=a", "k=b"}, "ok, lost to a"},
		"its sidecar's holder was first":       {instances{"1": {"k=b"}}, nil, []string{"k=a", "k=b"}, "lost to b, beside a"},
		"it joins a service with its sidecar":  {instances{"1": {"k=a", "k=b"}}, nil, []string{"k=a", "k=b"}, "beside b, beside a"},
		"a part beside a part":                 {instances{"1": {"k=b:x"}}, nil, []string{"k=a:x y"}, "ok"},
		"a part across a part":                 {instances{"1": {"k=b:x"}}, nil, []string{"k=a:y"}, "lost to b"},
		"a part of another's":                  {instances{"1": {"k=b"}}, nil, []string{"k=a:x"}, "lost to b"},
		"a part of its holder's":               {instances{"1": {"k=a"}}, nil, []string{"k=a:x"}, "ok"},
		"all, where another has a part":        {nil, instances{"1": {"k=b:x"}}, []string{"k=a"}, "in the grace of b"},
		"all, after a part":                    {instances{"me": {"k=a:x"}, "1": {"k=a:x"}, "2": {"k=b:x"}}, nil, []string{"k=a"}, "lost to b"},
		"a part, after all":                    {instances{"1": {"k=a"}, "2": {"k=b"}}, nil, []string{"k=a:x"}, "beside b"},
		"implied by a key that it has":         {instances{"1": {"k=b"}, "2": {"j=a"}}, nil, []string{"j=a", "k=a:x<j"}, "ok, beside b"},
		"implied by a key in its grace":        {instances{"1": {"k=b"}}, instances{"2": {"j=a"}}, []string{"j=a", "k=a:x<j"}, "ok, beside b"},
		"implied by a new key":                 {instances{"1": {"k=b"}}, nil, []string{"j=a", "k=a:x<j"}, "ok, lost to b"},
		"implied by a key, of which a part":    {instances{"1": {"k=b"}, "2": {"j=a:y"}}, nil, []string{"j=a:y", "k=a<j"}, "ok, lost to b"},
		"a holder has all and a part":          {instances{"1": {"k=b:x"}, "2": {"k=b"}}, nil, []string{"k=a:x"}, "lost to b"},
	} {
		w := Join(&Table{}, nil)
		for name, list := range test.left {
			w.Hold(id(name), wants(list...))
			w.Leave(id(name))
		}
		for name, list := range test.registered {
			w.Hold(id(name), wants(list...))
		}
		decided, _ := w.Look(id("me"), wants(test.wanted...))
		if got := verdictsOf(decided); got != test.want {
			t.Errorf("%s: %s, want %s", name, got, test.want)
		}
		if hasBegun := w.Begin(id("me"), wants(test.wanted...)) != nil; hasBegun == AnyDenies(decided) {
			t.Errorf("%s: Begin disagrees with Look", name)
		}
	}
}

// service is what a writer knows of one ID: the claims that are registered, and a write that is under way.
type service struct {
	writer              *Writer
	id                  model.Key
	registered, writing []model.Claim
	write               *Write
	isConfirmed         bool
}

// step begins a write, confirms it, ends it in any way, or removes the service.
func (s *service) step(t *testing.T, random *rand.Rand) {
	switch {
	case s.write != nil && !s.isConfirmed:
		if s.isConfirmed = s.write.Confirm(t.Context()) == nil; !s.isConfirmed {
			s.write.End(model.NotWritten)
			s.write = nil
		}
	case s.write != nil:
		outcome := []model.Outcome{model.Written, model.Written, model.NotWritten, model.MaybeWritten}[random.IntN(4)]
		s.write.End(outcome)
		if outcome == model.Written {
			s.registered = s.writing
		}
		s.write, s.isConfirmed = nil, false
	case random.IntN(5) == 0:
		[]func(model.Key){s.writer.Leave, s.writer.Withdraw}[random.IntN(2)](s.id)
		s.registered = nil
	default:
		s.writing = nil
		for range random.IntN(3) {
			s.writing = Union(s.writing, wants(fmt.Sprintf("host-%d=team-%d", random.IntN(3), random.IntN(3))))
		}
		s.writer.Watch(s.id, s.writing)
		s.write = s.writer.Begin(s.id, s.writing)
	}
}

func TestNoOrderOfWritesGivesAKeyTwoHolders(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			random, table := rand.New(rand.NewPCG(seed, 0)), &Table{}
			var services []*service
			for i, writer := range []*Writer{Join(table, nil), Join(table, nil)} {
				for _, name := range []string{"a", "b", "c"} {
					services = append(services, &service{writer: writer, id: id(fmt.Sprint(name, i))})
				}
			}
			held := 0
			for step := range 300 {
				services[random.IntN(len(services))].step(t, random)
				time.Sleep(time.Duration(random.IntN(5)) * time.Minute)
				holders := map[string]string{}
				for _, s := range services {
					for _, c := range s.registered {
						if other, isHeld := holders[c.Key]; isHeld && other != c.Holder {
							t.Fatalf("seed %d, step %d: %s and %s have %s", seed, step, other, c.Holder, c.Key)
						}
						holders[c.Key] = c.Holder
					}
				}
				held += len(holders)
			}
			for _, s := range services {
				if s.write != nil {
					s.write.End(model.NotWritten)
				}
				s.writer.Watch(s.id, nil)
				s.writer.Leave(s.id)
			}
			time.Sleep(DefaultGrace)
			synctest.Wait()
			if left := len(table.keys) + len(table.instances); held == 0 || left > 0 {
				t.Fatalf("seed %d: keys were held %d times, and %d things are left at the end", seed, held, left)
			}
		})
	}
}

func TestAFreeKeyWaitsOnlyForACountThatMayBringIt(t *testing.T) {
	table := &Table{}
	w := Join(table, nil)
	for _, step := range []struct {
		name, rules string
		count       func() (done func())
		waits       bool
	}{
		{"a start", "a", w.Count, true},
		{"the same hooks", "a", w.Count, false},
		{"an agent that has not been read", "a", w.CountFirst, true},
		{"other hooks", "b", w.Count, true},
	} {
		configured, counted := Configure(table, step.rules, 0), step.count()
		configured()
		if waits := w.Begin(id(step.name), wants(step.name+"=a")) == nil; waits != step.waits {
			t.Errorf("after %s: it waits: %t", step.name, waits)
		}
		counted()
	}
}

func TestACallerWaitsForACountWhileThatAdvances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Join(&Table{}, nil)
		done := w.Count()
		if _, err := w.Await(t.Context(), id("new"), wants("k=a"), time.Second); err == nil {
			t.Error("a count that stands still is waited for without end, or not at all")
		}
		go func() {
			for i := range 100 {
				time.Sleep(time.Second / 2)
				w.Hold(id(fmt.Sprint(i)), wants(fmt.Sprint(i, "=b")))
			}
			done()
		}()
		decided, err := w.Await(t.Context(), id("new"), wants("k=a", "99=a"), time.Second)
		if got := verdictsOf(decided); err != nil || got != "ok, lost to b" {
			t.Errorf("%s, %v", got, err)
		}
	})
}

func TestARestartEndsNoGraceAndStartsNoneAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := Folder(t.TempDir())
		var w *Writer
		stop := func() {}
		restart := func() {
			stop()
			w, stop = runOn(t, folder)
		}
		want := func(verdicts string) {
			t.Helper()
			synctest.Wait()
			if decided, _ := w.Await(t.Context(), id("new"), wants("left=x", "vanished=x", "stays=x"), time.Second); verdictsOf(decided) != verdicts {
				t.Errorf("%s, want %s", verdictsOf(decided), verdicts)
			}
		}
		restart()
		for _, name := range []string{"left", "vanished", "stays"} {
			w.Hold(id(name), wants(name+"=a"))
		}
		w.Leave(id("left"))
		time.Sleep(DefaultGrace / 2)
		restart()
		w.Hold(id("stays"), wants("stays=a"))
		want("in the grace of a, in the grace of a, lost to a")
		time.Sleep(DefaultGrace / 2)
		want("ok, in the grace of a, lost to a")
		time.Sleep(DefaultGrace / 2)
		want("ok, ok, lost to a")
		if entries, err := folder.List(t.Context()); err != nil || len(entries) != 1 {
			t.Errorf("the folder has %v, %v", entries, err)
		}
		stop()
	})
}

func TestAReturnThatFailsEndsNoGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := Folder(t.TempDir())
		w, stop := runOn(t, folder)
		w.Hold(id("web"), wants("k=a"))
		w.Leave(id("web"))
		synctest.Wait()
		stop()
		w, stop = runOn(t, folder)
		defer stop()
		synctest.Wait()
		write := w.Begin(id("web-2"), wants("k=a"))
		if err := write.Confirm(t.Context()); err != nil {
			t.Fatal(err)
		}
		write.End(model.NotWritten)
		synctest.Wait()
		if decided, _ := w.Await(t.Context(), id("rival"), wants("k=b"), time.Second); verdictsOf(decided) != "in the grace of a" {
			t.Error(verdictsOf(decided))
		}
	})
}

func TestAGraceIsNotRenewedByALaterVersion(t *testing.T) {
	w := Join(&Table{}, nil)
	for _, claim := range []string{"old=a", "new=a"} {
		w.Observe(id("web"), wants(claim))
		w.Leave(id("web"))
	}
	if decided, _ := w.Look(id("rival"), wants("old=b", "new=b")); verdictsOf(decided) != "ok, in the grace of a" {
		t.Error(verdictsOf(decided))
	}
}

func TestATeamThatIsRenamedWhileItRestartsReturns(t *testing.T) {
	table := &Table{}
	w := Join(table, nil)
	Configure(table, "rules", 0)()
	w.Hold(id("web-1"), wants("k=old/web"))
	w.Leave(id("web-1"))
	Configure(table, "rules", 0)()
	for claim, want := range map[string]string{"k=new/web": "ok", "k=new/blog": "in the grace of old"} {
		if decided, _ := w.Look(id("next"), wants(claim)); verdictsOf(decided) != want {
			t.Errorf("%s: %s", claim, verdictsOf(decided))
		}
	}
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte(`{"format": 1, "hook": "h", "key": "k", "uses": [{"holder": "shop", "member": "n/default", "id": "web", "until": "2030-01-01T00:00:00Z"}]}`))
	f.Add([]byte(`{"format": 2, "uses": [{}]}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		e := Decode("name", 7, value)
		if e.Damage != nil && len(e.Uses) > 0 {
			t.Errorf("a damaged entry has the uses %v", e.Uses)
		}
		isSame := func(a, b Use) bool {
			return a.Holder == b.Holder && a.Instance() == b.Instance() && a.Until.Equal(b.Until)
		}
		if again := Decode("name", 8, e.Encode()); e.Encode() != nil && (again.Key != e.Key || !slices.EqualFunc(again.Uses, e.Uses, isSame)) {
			t.Errorf("%+v is written again as %+v", e, again)
		}
	})
}

// runOn starts a process that is in no fleet.
func runOn(t *testing.T, folder Folder) (_ *Writer, stop func()) {
	table := &Table{}
	store, ended := NewStore(table, StoreOptions{Folder: folder}), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(ended)
		store.Run(ctx)
	}()
	return Join(table, nil), func() { cancel(); <-ended }
}
