package why

import (
	"context"
	"slices"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// What a listing may lack. These go to any caller, so they name and count nothing.
const (
	outsideFleet  = "refusals on other nodes: the registrar that answered is in no fleet"
	cutShort      = "some refusals: not every member has published all of its own, as one of an older release does not"
	unknownMember = "whether every member publishes its refusals: the token that read them needs service:read on the members, " +
		`and node_prefix "" { policy = "read" }`
)

// Listing is the refusals of every service, as far as one reader knows them. Only an [Excerpt] of it may be shown.
type Listing struct {
	Lists  []List
	Unseen []string
}

// List is the refusals of one registrar.
type List struct {
	Node     string          `json:"node"`
	Owner    string          `json:"owner"`
	IsDown   bool            `json:"down,omitempty"`
	Services []fleet.Refusal `json:"services"`
	// isPartial is set if the registrar may have more.
	isPartial bool
}

func (l List) member() string { return fleet.Name(l.Node, l.Owner) }

// ReadRegistrar lists a registrar's own refusals, and those of its fleet unless f is nil.
// isAlone is set if its catalog is the built-in one, which no other registrar writes to.
func ReadRegistrar(ctx context.Context, own status.Status, f *FleetReader, isAlone bool) (listing Listing) {
	var err error
	if f != nil {
		if listing, err = f.Read(ctx); err != nil {
			listing.Unseen = []string{"refusals on other nodes: for the registrar that answered, " + redact.Text(err.Error())}
		}
	} else if !isAlone {
		listing.Unseen = []string{outsideFleet}
	}
	listing.setOwn(own)
	return listing
}

// setOwn puts what a registrar knows now in the place of what it has published.
func (l *Listing) setOwn(own status.Status) {
	list := List{Owner: own.Owner, Services: own.Refusals()}
	if i := slices.IndexFunc(own.Providers, func(p status.Provider) bool { return p.Node != "" }); i >= 0 {
		list.Node = own.Providers[i].Node
	}
	if len(own.Unready) > 0 {
		l.Unseen = append(l.Unseen, "some refusals: the registrar that answered is not ready")
	}
	l.Lists = append(slices.DeleteFunc(l.Lists, func(other List) bool { return other.member() == list.member() }), list)
}
