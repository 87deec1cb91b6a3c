package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

const (
	// maxTokens bounds the tokens that are remembered. The one that was used last stays longest.
	maxTokens = 4096
	// tokenAge is how long an answer about a token's roles and policies is used. Its namespace never changes.
	tokenAge, anyAge = 10 * time.Second, time.Duration(math.MaxInt64)
	// brieflyWait is how long a call that can do without a server waits for one to tell of its token.
	brieflyWait = time.Second
)

// knownToken is Consul's last answer about a token.
type knownToken struct {
	namespace string
	// description is nil without ACLs, and may be for a call without a token.
	description *model.CallerToken
	// asked is when Consul was last asked, whether or not a server answered.
	asked atomic.Pointer[time.Time]
}

// tokenDigest stands for a token, so that its secret is not kept.
type tokenDigest = [sha256.Size]byte

// lookUpToken returns what Consul has said of the caller's token within an age. While the servers are
// away its last answer stands, however old. Any other failure is an error, and never the lack of a token.
// A call without a token is made with the agent's default token, which may be replaced at any time.
func (c *call) lookUpToken(age time.Duration) (*knownToken, error) {
	if c.token() == "" {
		age = min(age, tokenAge)
	}
	digest := sha256.Sum256([]byte(c.token()))
	last, isKnown := c.tokens.Get(digest)
	if isKnown && time.Since(*last.asked.Load()) < age {
		return last, nil
	}
	var patience <-chan time.Time
	if isKnown {
		patience = time.After(brieflyWait)
	}
	select {
	case result := <-c.refreshToken(digest):
		if result.Err == nil {
			return result.Val.(*knownToken), nil
		}
		answer := answerIn(result.Err)
		if answer == nil || isForbidden(answer) {
			return nil, result.Err
		} else if !isKnown || !meansNoServer(answer.status) {
			return nil, refuse(answer.status, "the caller's token cannot be looked up: %s", answer.text)
		}
	case <-patience:
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
	last.asked.Store(new(time.Now())) // so that not every call waits for them
	return last, nil
}

// refreshToken asks Consul once for all the calls that have the token.
// The question outlives them, since one that has been sent cannot be ended.
func (c *call) refreshToken(digest tokenDigest) <-chan singleflight.Result {
	reader := c.within("", "")
	// It needs a server, and must not take the place of a call that does not.
	reader.r, reader.lane = c.r.Clone(context.Background()), proxy.Reads
	return c.lookups.DoChan(string(digest[:]), func() (any, error) {
		// Heartbeats need the answer too, so a short queue_wait must not cut it off.
		ctx, cancel := context.WithTimeout(context.Background(), max(reader.queue.wait, DefaultQueueWait))
		defer cancel()
		known, err := readToken(ctx, reader.client(), consulapi.Stale)
		if isForbidden(err) { // a follower may not have a new token yet
			known, err = readToken(ctx, reader.client(), consulapi.Leader)
		}
		if reader.token() == "" && consulapi.IsAnonymous(err) {
			known, err = &knownToken{namespace: model.DefaultScope}, nil
		}
		if err == nil {
			known.asked.Store(new(time.Now()))
			reader.tokens.Add(digest, known)
		} else if isForbidden(err) {
			reader.tokens.Remove(digest)
		}
		return known, err
	})
}

func meansNoServer(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
}

func readToken(ctx context.Context, client consulapi.Client, how consulapi.Consistency) (*knownToken, error) {
	self, err := client.Self(ctx, how)
	if consulapi.ACLsOff(err) {
		return &knownToken{namespace: model.DefaultScope}, nil
	}
	if err != nil || self.AccessorID == "" {
		return nil, fmt.Errorf("the caller's token cannot be looked up: %w", cmp.Or(err, consulapi.ErrUnlikeConsul))
	}
	return &knownToken{namespace: cmp.Or(self.Namespace, model.DefaultScope), description: describeToken(self)}, nil
}

func describeToken(self consulapi.Token) *model.CallerToken {
	described := &model.CallerToken{
		AccessorID: self.AccessorID, AuthMethod: self.AuthMethod, Policies: namesOf(self.Policies), Roles: namesOf(self.Roles),
		ServiceIdentities: namesOf(self.ServiceIdentities), NodeIdentities: namesOf(self.NodeIdentities),
	}
	for _, policy := range self.TemplatedPolicies {
		described.TemplatedPolicies = append(described.TemplatedPolicies, model.TemplatedPolicy{Template: policy.TemplateName, Name: policy.TemplateVariables.Name})
	}
	described.Complete()
	return described
}

func namesOf(links []consulapi.Link) (names []string) {
	for _, l := range links {
		names = append(names, cmp.Or(l.Name, l.ServiceName, l.NodeName))
	}
	return names
}
