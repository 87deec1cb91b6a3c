package model

import (
	"context"
	"time"
)

// Claim is a key that a hook wants for a service, in the name of a holder. Any number of services
// may claim a key in one holder's name, and the first holder keeps it while any of them does.
type Claim struct {
	// Hook is whose key it is. The keys of two hooks never meet.
	Hook   string `json:"hook"`
	Key    string `json:"key"`
	Holder string `json:"holder"`
	// Partial is empty for a claim of the whole key. Otherwise it has a word for each way in which the claim is of
	// a part, such as "path". Claims that have a word in common do not compete, since other keys stand for the parts.
	Partial string `json:"partial,omitempty"`
	// ImpliedBy is another key that the service claims. A holder that has all of that key needs no leave for this claim.
	ImpliedBy string `json:"-"`
	// Mode is the hook's if that does not enforce, and else empty.
	Mode string `json:"mode,omitempty"`
	// Service is the name of the service that makes it. Sidecar is set if that is the sidecar.
	Service string `json:"service"`
	Sidecar bool   `json:"sidecar,omitempty"`
	// Presumed is set if hooks might name another holder, were the service submitted now.
	Presumed bool `json:"-"`
	// FollowsProbe is set if it may come and go with the result of a probe. When it goes, its holder gets the grace.
	FollowsProbe bool `json:"-"`

	// HeldBy is another holder that has the key. The claim is then Lost, unless its own holder has the key too.
	HeldBy string `json:"held_by,omitempty"`
	Lost   bool   `json:"lost,omitempty"`
	// FreeAt is set on a lost claim if the last instance of that holder has left, to the end of its grace.
	FreeAt time.Time `json:"free_at,omitzero"`
}

// A Claimer is an [Admitter] that can tell what a registered service claims. Without one, a service
// has the claims of the decision that it was written with, and none that was made before a restart.
type Claimer interface {
	// ClaimsOf returns the keys of the service as it stands, each with the holder that the hooks would give it today.
	ClaimsOf(ctx context.Context, registered Request) ([]Claim, error)
}
