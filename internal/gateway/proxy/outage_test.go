package proxy_test

import (
	"errors"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

func TestUnsentCallsWaitForTheAgent(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.killAgent()
		write := r.start(proxy.Writes, "PUT /key value")
		time.Sleep(time.Second)
		r.startAgent()
		write.wantAnswer(200, time.Second)
		r.wantSeen("PUT /key value")
	})
}

func TestTheWaitCountsOnceForEachOutage(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		for range 2 {
			r.killAgent()
			first := r.start(proxy.Sessions, "PUT /renew")
			time.Sleep(time.Second)
			r.start(proxy.Reads, "GET /key").wantError(proxy.ErrNoAnswer, agentWait-time.Second)
			first.wantError(proxy.ErrUnsent, agentWait)
			r.start(proxy.Sessions, "PUT /renew").wantError(proxy.ErrNoAnswer, 0)
			r.start(proxy.Reads, "GET /key?index=7").wantError(proxy.ErrNoAnswer, 0)
			r.startAgent()
			r.start(proxy.Reads, "GET /key").wantAnswer(200, 0)
		}
	})
}

func TestAWriteThatMayHaveArrivedIsNotRepeated(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.start(proxy.Writes, "PUT /first").wantAnswer(200, 0) // net/http repeats calls only on a connection that was used before
		write := r.start(proxy.Writes, "PUT /hang")
		r.killAgent()
		r.startAgent()
		write.wantError(proxy.ErrNoAnswer, 0)
		if errors.Is(write.err, proxy.ErrUnsent) {
			r.Error("it counts as unsent")
		}
		r.wantSeen("PUT /first", "PUT /hang")
	})
}

func TestAReadThatIsCutOffIsRepeated(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		read, query := r.start(proxy.Reads, "GET /hang"), r.start(proxy.Reads, "GET /key?index=7&stale=&wait=2s")
		r.killAgent()
		r.thaw()
		time.Sleep(time.Second)
		r.startAgent()
		read.wantAnswer(200, time.Second)
		query.wantAnswer(200, time.Second) // with the current value
	})
}

func TestAnUnsentCallIsDroppedWhenItsClientHangsUp(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.killAgent()
		write := r.start(proxy.Writes, "PUT /key value")
		write.hangUp()
		write.wantError(proxy.ErrUnsent, 0)
		r.startAgent()
		time.Sleep(time.Minute)
		r.wantSeen()
	})
}

func TestTheAgentsOwnErrorsPass(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.start(proxy.Reads, "GET /error").wantAnswer(500, 0)
		r.wantSeen("GET /error")
	})
}
