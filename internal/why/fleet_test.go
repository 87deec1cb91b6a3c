package why

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/marks"
)

// servers have a fleet, and give the token every right.
type servers struct {
	members        []map[string]any
	lists          []consulapi.Entry
	memberListings int
}

var someFleet = fleet.Settings{Prefix: "registrar", Service: "registrar"}

// addMember takes what the registration says of its refusals.
func (s *servers) addMember(node, refusals string) {
	meta := marks.Marks{Owner: "default", Source: marks.MemberSource}.Meta()
	meta["prefix"], meta["refusals"] = someFleet.Prefix, refusals
	s.members = append(s.members, map[string]any{
		"Node": map[string]string{"Node": node}, "Service": map[string]any{"ID": marks.MemberID("default"), "Meta": meta},
	})
}

func (s *servers) addList(node string) {
	value := fmt.Sprintf(`{"format": 1, "node": %q, "owner": "default", "services": [{"id": "web", "name": "web", "state": "denied"}]}`, node)
	s.lists = append(s.lists, consulapi.Entry{Key: "registrar/v1/refusals/" + node + "/default", Value: []byte(value)})
}

func (s *servers) Call(_ context.Context, _, path string, query url.Values, body any) (answer []byte, _ uint64, err error) {
	switch {
	case strings.HasPrefix(path, "health/"):
		s.memberListings++
		answer, err = json.Marshal(s.members)
	case query.Has("recurse"):
		answer, err = json.Marshal(s.lists)
	case strings.HasPrefix(path, "kv/"):
		answer = []byte("[]")
	default:
		answer, err = json.Marshal(slices.Repeat([]struct{ Allow bool }{{true}}, len(body.([]consulapi.Right))))
	}
	return answer, 1, err
}

func (s *servers) reader() *FleetReader {
	return &FleetReader{Fleet: fleet.Fleet{Settings: someFleet, KV: consulapi.Client{Consul: s}}}
}

// ask returns the nodes on which "web" is refused, and what is unseen.
func (s *servers) ask(t *testing.T, reader *FleetReader) (nodes, unseen []string) {
	t.Helper()
	listing, err := reader.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	excerpt, err := listing.Excerpt(t.Context(), consulapi.Client{Consul: s}, Question{Name: "web"})
	if err != nil {
		t.Fatal(err)
	}
	for _, list := range excerpt.Lists {
		nodes = append(nodes, list.Node)
	}
	return nodes, excerpt.Unseen
}

func TestAListThatIsNotKeptUpIsNoAnswer(t *testing.T) {
	for name, refusals := range map[string]string{"has gone back to an older release": "", "has lost the right": "forbidden"} {
		var s servers
		s.addMember("a", refusals)
		s.addList("a")
		if nodes, unseen := s.ask(t, s.reader()); len(nodes) > 0 || !slices.Equal(unseen, []string{cutShort}) {
			t.Errorf("a member that %s: refused on %q, unseen %q", name, nodes, unseen)
		}
	}
}

func TestTheMembersOfALargeFleetAreReadSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s servers
		for i := range 10_000 {
			s.addMember(fmt.Sprint("n", i), "published")
		}
		s.addList("retired")
		reader := s.reader()
		s.ask(t, reader)

		s.addMember("new", "published")
		s.addList("new")
		for _, listings := range []int{1, 2} {
			time.Sleep(29 * time.Second)
			if nodes, _ := s.ask(t, reader); !slices.Equal(nodes, []string{"new"}) || s.memberListings != listings {
				t.Errorf("refused on %q after %d listings of the members; want new after %d", nodes, s.memberListings, listings)
			}
		}
	})
}
