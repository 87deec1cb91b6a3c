package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

const (
	// maxTokens bounds the tokens that are remembered. The oldest answer goes first.
	maxTokens = 4096
	// tokenAge is how long an answer about a token's roles and policies is used. Its namespace never changes.
	tokenAge, anyAge = 10 * time.Second, time.Duration(math.MaxInt64)
	// brieflyWait is how long a call that can do without a server waits for one to tell of its token.
	brieflyWait = time.Second
)

// knownToken is Consul's last answer about a token.
type knownToken struct {
	namespace string
	// description is nil without a token, and without ACLs.
	description *model.CallerToken
	at          time.Time
}

// tokens go by their digests. The zero value is ready.
type tokens struct {
	lookups singleflight.Group

	mu       sync.Mutex
	byDigest map[[sha256.Size]byte]knownToken
}

func (t *tokens) get(token core.Secret) (knownToken, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, found := t.byDigest[sha256.Sum256([]byte(token))]
	return known, found
}

func (t *tokens) put(token core.Secret, known knownToken) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byDigest == nil {
		t.byDigest = map[[sha256.Size]byte]knownToken{}
	}
	t.byDigest[sha256.Sum256([]byte(token))] = known
	if len(t.byDigest) > maxTokens {
		delete(t.byDigest, slices.MinFunc(slices.Collect(maps.Keys(t.byDigest)), func(a, b [sha256.Size]byte) int { return t.byDigest[a].at.Compare(t.byDigest[b].at) }))
	}
}

// extend makes the last answer about a token count as new.
func (t *tokens) extend(token core.Secret) {
	t.mu.Lock()
	defer t.mu.Unlock()
	digest := sha256.Sum256([]byte(token))
	if known, found := t.byDigest[digest]; found {
		known.at = time.Now()
		t.byDigest[digest] = known
	}
}

func (t *tokens) remove(token core.Secret) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byDigest, sha256.Sum256([]byte(token)))
}

// lookUpToken returns what Consul has said of the caller's token within an age. While the servers are
// away its last answer stands, however old. Any other failure is an error, and never the lack of a token.
func (c *call) lookUpToken(age time.Duration) (knownToken, error) {
	token := c.token()
	if token == "" {
		return knownToken{namespace: model.DefaultScope}, nil
	}
	last, isKnown := c.tokens.get(token)
	if isKnown && time.Since(last.at) < age {
		return last, nil
	}
	var patience <-chan time.Time
	if isKnown {
		patience = time.After(brieflyWait)
	}
	select {
	case result := <-c.refreshToken():
		if result.Err == nil {
			return result.Val.(knownToken), nil
		}
		answer := answerIn(result.Err)
		if answer == nil || isForbidden(answer) {
			return knownToken{}, result.Err
		} else if !isKnown || !meansNoServer(answer.status) {
			return knownToken{}, refuse(answer.status, "the caller's token cannot be looked up: %s", answer.text)
		}
	case <-patience:
	case <-c.ctx.Done():
		return knownToken{}, c.ctx.Err()
	}
	c.tokens.extend(token) // so that not every call waits for them
	return last, nil
}

// refreshToken asks Consul once for all the calls that have the token. The question outlives them, since one that has been sent cannot be ended.
func (c *call) refreshToken() <-chan singleflight.Result {
	token, reader := c.token(), *c
	reader.r, reader.lane = c.r.Clone(context.Background()), proxy.Reads // it needs a server, and must not take the place of a call that does not
	return c.tokens.lookups.DoChan(string(token), func() (any, error) {
		var cancel context.CancelFunc
		reader.ctx, cancel = context.WithTimeout(context.Background(), reader.queue.wait)
		defer cancel()
		known, err := reader.readToken(url.Values{"stale": {""}})
		if isForbidden(err) { // a follower may not have a new token yet
			known, err = reader.readToken(url.Values{})
		}
		if err == nil {
			reader.tokens.put(token, known)
		} else if isForbidden(err) {
			reader.tokens.remove(token)
		}
		return known, err
	})
}

func meansNoServer(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
}

func (c *call) readToken(query url.Values) (knownToken, error) {
	if c.r.URL.Query().Get("token") != "" {
		query.Set("token", string(c.token()))
	}
	known := knownToken{namespace: model.DefaultScope, at: time.Now()}
	answer, err := c.sendQuery(http.MethodGet, "/v1/acl/token/self", query, nil)
	if isACLsOff(err) {
		return known, nil
	} else if err != nil {
		return known, err
	}
	// The secret is left behind, and so is the description, which a login lets its caller write.
	var self struct {
		AccessorID, AuthMethod, Namespace  string
		Policies, Roles, ServiceIdentities []link
	}
	if err := json.Unmarshal(answer, &self); err != nil || self.AccessorID == "" {
		return known, fmt.Errorf("the caller's token cannot be looked up: %w", cmp.Or(err, errors.New("the answer names no token")))
	}
	known.namespace = cmp.Or(self.Namespace, known.namespace)
	known.description = &model.CallerToken{
		AccessorID: self.AccessorID, AuthMethod: self.AuthMethod,
		Policies: namesOf(self.Policies), Roles: namesOf(self.Roles), ServiceIdentities: namesOf(self.ServiceIdentities),
	}
	return known, nil
}

// link is a token's policy or role, which has a Name, or its service identity.
type link struct{ Name, ServiceName string }

func namesOf(links []link) []string {
	names := []string{}
	for _, l := range links {
		names = append(names, cmp.Or(l.Name, l.ServiceName))
	}
	slices.Sort(names)
	return names
}
