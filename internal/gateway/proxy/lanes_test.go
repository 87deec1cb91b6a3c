package proxy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

func (r *rig) startMany(n int, lane proxy.Lane, line string) (clients []*client) {
	for range n {
		clients = append(clients, r.start(lane, line))
	}
	return clients
}

func (r *rig) wantAtOnce(most int) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.top > most {
		r.Errorf("the agent had %d calls at once, want at most %d", r.top, most)
	}
}

func TestNoLaneWaitsBehindAnother(t *testing.T) {
	lanes := []proxy.Lane{proxy.Heartbeats, proxy.Sessions, proxy.Removals, proxy.Registrations, proxy.Local, proxy.Reads, proxy.Writes}
	for _, free := range lanes {
		inVirtualTime(t, func(r *rig) {
			for _, lane := range lanes {
				if lane != free {
					r.startMany(100, lane, "PUT /hang")
				}
			}
			r.start(free, "PUT /quick").wantAnswer(200, 0)
			r.wantAtOnce(proxy.DefaultLimit)
		})
	}
}

func TestACallThatWaitsForItsLaneIsDroppedWithItsClient(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.startMany(100, proxy.Writes, "PUT /hang")
		dropped, kept := r.start(proxy.Writes, "PUT /dropped"), r.start(proxy.Writes, "PUT /kept")
		dropped.hangUp()
		dropped.wantError(proxy.ErrUnsent, 0)
		r.thaw()
		kept.wantAnswer(200, 0)
		if seen := strings.Join(r.seen(), " "); strings.Contains(seen, "dropped") {
			r.Errorf("the agent got %s", seen)
		}
	})
}

func TestABlockingQueryIsIssuedAgainUntilItsWaitIsOver(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.start(proxy.Reads, "GET /key?index=7&wait=12s").wantAnswer(200, 12*time.Second)
		r.wantSeen("GET /key?index=7&wait=5s", "GET /key?index=7&wait=5s", "GET /key?index=7&wait=2s")
		r.start(proxy.Reads, "GET /key?index=7").wantAnswer(200, 5*time.Minute)

		query := r.start(proxy.Reads, "GET /key?index=7")
		time.Sleep(time.Minute + time.Second)
		close(r.changed)
		query.wantAnswer(200, time.Minute+time.Second)
		if index := query.answer.Header().Get("X-Consul-Index"); index != "8" {
			r.Errorf("the index is %s", index)
		}
	})
}

func TestAServerThatHangsFailsNoQuerySoonerThanAtTheAgent(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		time.AfterFunc(20*time.Second+time.Millisecond, r.thaw)
		r.start(proxy.Reads, "GET /stall?index=7&wait=1m").wantAnswer(200, time.Minute)
	})
	inVirtualTime(t, func(r *rig) {
		r.start(proxy.Reads, "GET /stall?index=7&wait=1m").wantAnswer(500, 35*time.Second)
	})
	inVirtualTime(t, func(r *rig) { // the client's own query would have failed too
		query := r.start(proxy.Reads, "GET /stall?index=7&wait=5s")
		query.wantAnswer(500, 12*time.Second)
		if got := query.answer.Body.String(); got != "rpc error making call: i/o deadline reached\n" {
			r.Errorf("the answer is %q", got)
		}
	})
}

func TestAbandonedQueriesKeepTheirSlotsUntilTheAgentAnswers(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		for range 3 {
			for _, c := range r.startMany(100, proxy.Reads, "GET /key?index=7") {
				c.hangUp()
			}
		}
		r.start(proxy.Heartbeats, "PUT /pass").wantAnswer(200, 0)
		r.start(proxy.Reads, "GET /key?index=7").wantAnswer(200, time.Second) // with no slot free
		r.wantAtOnce(proxy.DefaultLimit / 2)
		time.Sleep(5 * time.Second)
		r.start(proxy.Reads, "GET /key?index=7&wait=1m").wantAnswer(200, time.Minute)
	})
}

func TestSlotsLeaveRoomForWhatThePreviousProcessAbandoned(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.startMany(300, proxy.Reads, "GET /key?index=7")
		r.Close()
		r.Agent = r.newProxy()
		r.startMany(300, proxy.Reads, "GET /key?index=7")
		for _, lane := range []proxy.Lane{proxy.Heartbeats, proxy.Sessions, proxy.Removals, proxy.Registrations, proxy.Local, proxy.Reads, proxy.Writes} {
			r.startMany(20, lane, "PUT /hang")
		}
		r.wantAtOnce(proxy.DefaultLimit)
	})
}

func TestAStopAnswersBlockingQueries(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		queries := r.startMany(100, proxy.Reads, "GET /key?index=7")
		r.Stop()
		for _, query := range queries {
			query.wantAnswer(200, 0)
		}
		r.start(proxy.Reads, "GET /key?index=7").wantAnswer(200, 100*time.Millisecond) // so that its client does not spin
	})
}
