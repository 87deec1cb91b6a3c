package election

import (
	"context"
	"regexp"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// shortestTTL finds session_ttl_min in the servers' refusal of a session, which is the only place where a client can read it.
var shortestTTL = regexp.MustCompile(`Invalid Session TTL .* must be between \[([\w.]+)=`)

// createSession takes the shortest TTL that the servers allow.
func (e *Election) createSession(ctx context.Context) error {
	err := e.createSessionFor(ctx, UsualTTL)
	if match := shortestTTL.FindStringSubmatch(text.OfError(err)); match != nil {
		if ttl, parseErr := time.ParseDuration(match[1]); parseErr == nil {
			return e.createSessionFor(ctx, ttl)
		}
	}
	return err
}

func (e *Election) createSessionFor(ctx context.Context, ttl time.Duration) error {
	// Writes are fenced, so the next leader need not wait for the last one's.
	settings := map[string]string{"Name": e.Key, "TTL": ttl.String(), "LockDelay": "1ms", "Behavior": "delete"}
	var created struct{ ID string }
	if err := e.Consul.Put(ctx, "session/create", nil, settings, &created); err != nil {
		return err
	}
	e.session, e.ttl = created.ID, ttl
	return nil
}

// LeaderTTL returns the TTL of the session that holds the lock, or UsualTTL if that cannot be read.
// It may be called from any goroutine.
func (e *Election) LeaderTTL(ctx context.Context) time.Duration {
	var sessions []struct{ TTL string }
	if lock, err := e.Consul.Get(ctx, e.Key); err == nil && lock.Session != "" {
		_, _ = e.Consul.Read(ctx, consulapi.Leader, "session/info/"+lock.Session, nil, &sessions)
	}
	for _, session := range sessions {
		if ttl, err := time.ParseDuration(session.TTL); err == nil {
			return max(ttl, UsualTTL)
		}
	}
	return UsualTTL
}
