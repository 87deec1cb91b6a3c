package claims

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
)

// service is what a door knows of one ID: the claims that are registered, and those of a write that is under way.
type service struct {
	desk                *Desk
	id                  model.Key
	registered, writing []model.Claim
	isWriting           bool
}

// step begins a write, ends one either way, or removes the service.
func (s *service) step(random *rand.Rand) {
	switch {
	case s.isWriting:
		if random.IntN(3) > 0 {
			s.registered = s.writing
			s.desk.Hold(s.id, s.registered)
		}
		s.desk.GiveBack(s.id)
		s.writing, s.isWriting = nil, false
	case random.IntN(5) == 0:
		s.desk.Forget(s.id)
		s.registered = nil
	default:
		var next []model.Claim
		for range random.IntN(3) {
			next = append(next, model.Claim{Hook: "routes", Key: fmt.Sprint("host-", random.IntN(3)), Holder: fmt.Sprint("team-", random.IntN(3))})
		}
		s.desk.Watch(s.id, next)
		if _, s.isWriting = s.desk.Take(s.id, next); s.isWriting {
			s.writing = next
		}
	}
}

func TestNoOrderOfWritesGivesAKeyTwoHolders(t *testing.T) {
	for seed := range uint64(200) {
		random, book := rand.New(rand.NewPCG(seed, 0)), &Book{}
		var services []*service
		for _, desk := range []*Desk{Open(book), Open(book)} {
			for _, id := range []string{"a", "b", "c"} {
				services = append(services, &service{desk: desk, id: model.Key{ID: id}})
			}
		}
		held := 0
		for step := range 300 {
			services[random.IntN(len(services))].step(random)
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
			s.desk.Forget(s.id)
		}
		if held == 0 || len(book.keys) > 0 {
			t.Fatalf("seed %d: keys were held %d times, and %d are left at the end", seed, held, len(book.keys))
		}
	}
}
