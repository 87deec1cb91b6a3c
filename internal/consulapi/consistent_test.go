package consulapi_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// replayingLeader has the key k in its log, and not yet in its state.
type replayingLeader struct{}

func (replayingLeader) Call(_ context.Context, _, path string, query url.Values, _ any) ([]byte, uint64, error) {
	switch {
	case !query.Has("consistent"):
		return []byte("null"), 1, nil
	case path == "txn":
		return []byte(`{"Results": [{"KV": {"Key": "k"}}]}`), 2, nil
	}
	return []byte(`[{"Key": "k"}]`), 2, nil
}

func TestALeaderThatIsReplayingItsLogHidesNoKey(t *testing.T) {
	client := consulapi.Client{Consul: replayingLeader{}}
	one, err := client.Get(t.Context(), "k")
	testenv.Must(t, err)
	listed, _, err := client.List(t.Context(), "k", 0, 0)
	testenv.Must(t, err)
	all, err := client.GetAll(t.Context(), []string{"k"})
	testenv.Must(t, err)
	if one.Key != "k" || len(listed) != 1 || len(all) != 1 {
		t.Errorf("Get has %v, List %v and GetAll %v", one, listed, all)
	}
}
