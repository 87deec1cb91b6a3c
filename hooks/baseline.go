package hooks

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Known is what a baseline has for one service name.
type Known struct {
	Service, Namespace string
	// Unseen is set if only the catalog told of the service. The mode [Ratchet] then also
	// tolerates whatever the catalog cannot show: what rests on a check's definition, or on the caller.
	Unseen     bool
	Violations []KnownViolation
}

// KnownViolation has the message of a [model.Violation], and the name of its hook without "fleet/".
type KnownViolation struct{ Hook, Message string }

// Baseline has the violations that the mode [Ratchet] tolerates wherever a service registers. A nil one has none.
type Baseline struct {
	violations map[violationKey]bool
	unseen     map[model.ScopedID]bool
	digest     [sha256.Size]byte
}

// NewBaseline indexes known violations.
func NewBaseline(known []Known) *Baseline {
	b, sum := &Baseline{violations: map[violationKey]bool{}, unseen: map[model.ScopedID]bool{}}, sha256.New()
	for _, k := range known {
		_, _ = fmt.Fprintf(sum, "%q %q %t %q\n", k.Service, k.Namespace, k.Unseen, k.Violations)
		if k.Unseen {
			b.unseen[model.NewScopedID(k.Namespace, k.Service)] = true
		}
		for _, v := range k.Violations {
			b.violations[keyOf(model.Violation{Service: k.Service, Namespace: k.Namespace, Hook: v.Hook, Message: v.Message})] = true
		}
	}
	sum.Sum(b.digest[:0])
	return b
}

// IsUnseen reports whether the baseline knows a service only from the catalog.
func (b *Baseline) IsUnseen(service, namespace string) bool {
	return b != nil && b.unseen[model.NewScopedID(namespace, service)]
}

func (b *Baseline) has(key violationKey) bool { return b != nil && b.violations[key] }

func (b *Baseline) isEmpty() bool { return b == nil || len(b.violations)+len(b.unseen) == 0 }

// violationKey is the same for two violations that count as one.
type violationKey struct {
	service       model.ScopedID
	hook, message string
}

// keyOf takes a service's name in a message for an ID, since it is the ID of an instance that has no other.
func keyOf(v model.Violation) violationKey {
	hook := v.Hook[strings.LastIndex(v.Hook, "/")+1:]
	return violationKey{model.NewScopedID(v.Namespace, v.Service), hook, replaceWord(v.Message, v.Service, idPlaceholder)}
}
