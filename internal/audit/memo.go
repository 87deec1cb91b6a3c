package audit

import (
	"crypto/sha256"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/provider/consul"
)

// memoLife bounds how long the end of an exemption goes unnoticed.
const memoLife = time.Hour

// Memo lets a repeated audit judge only the instances that have changed. The zero value is ready.
type Memo struct {
	hooks   string
	began   time.Time
	results map[fingerprint]result
}

type fingerprint [sha256.Size]byte

// result is what hooks make of one instance.
type result struct {
	statements []Statement
	claims     []model.Claim
}

// Use comes before each audit, with the digest of its hooks.
func (m *Memo) Use(hooks string) {
	if hooks != m.hooks || time.Since(m.began) > memoLife {
		*m = Memo{hooks: hooks, began: time.Now()}
	}
}

// fingerprintOf covers all that hooks are shown of an instance.
func fingerprintOf(instance consul.Instance, listed map[Instance]core.Service) fingerprint {
	standing, _ := subjectOf(InstanceOf(instance), listed)
	return sha256.Sum256(jsontree.Raw([]any{instance.Node, standing.service, standing.parent, bareChecks(instance)}))
}
