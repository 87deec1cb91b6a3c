package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// Route is where a gateway answers with an [Excerpt], below "/v1/". The parameter "name" says of what.
const Route = "registrar/refusals"

// Question names a service. The namespace and the partition are empty for an agent without them.
type Question struct{ Name, Namespace, Partition string }

// Excerpt is the part of a [Listing] that is about one name, and that one token may read. Its JSON is a contract.
type Excerpt struct {
	Lists  []List   `json:"members"`
	Unseen []string `json:"unseen"`
}

// ErrForbidden is for a token that may not read a name, whether or not any service has it.
var ErrForbidden = errors.New("the token lacks service:read on that name")

func (q Question) rightTo(name string) consulapi.Right {
	return consulapi.Right{Resource: "service", Segment: name, Access: "read", Namespace: q.Namespace, Partition: q.Partition}
}

// Authorize fails unless Consul says that the caller may read the name.
func (q Question) Authorize(ctx context.Context, caller consulapi.Client) error {
	may, err := caller.Permits(ctx, q.rightTo(q.Name))
	if err != nil {
		return fmt.Errorf("asking Consul for the token's rights: %w", err)
	} else if !may {
		return ErrForbidden
	}
	return nil
}

// finds reports whether the question is about a service of a name, or about its sidecar.
func (q Question) finds(name string) bool {
	return name != "" && (strings.EqualFold(name, q.Name) || strings.EqualFold(model.SidecarID(name), q.Name))
}

func (q Question) isAbout(r fleet.Refusal) bool {
	return (q.finds(r.Name) || q.finds(r.AdmittedName) || q.finds(r.ID)) &&
		model.NewScopedID(r.Namespace, "") == model.NewScopedID(q.Namespace, "")
}

// Excerpt picks the refusals that a question is about. Names are found in any case, but ACLs mind the case, and
// hooks may rename a service. So the caller must also be allowed to read the exact name that Consul would list.
func (l Listing) Excerpt(ctx context.Context, caller consulapi.Client, q Question) (Excerpt, error) {
	var found []List
	asked := map[consulapi.Right]bool{}
	for _, list := range l.Lists {
		all := list.Services
		list.Services = nil
		for _, r := range all {
			if !q.isAbout(r) {
				continue
			}
			list.Services = append(list.Services, r)
			for _, name := range namesIn(r) {
				asked[q.rightTo(name)] = true
			}
		}
		if len(list.Services) > 0 {
			found = append(found, list)
		}
	}
	has, err := caller.Authorize(ctx, slices.Collect(maps.Keys(asked))...)
	if err != nil {
		return Excerpt{}, fmt.Errorf("asking Consul for the token's rights: %w", err)
	}

	mayRead := func(name string) bool { return has[q.rightTo(name)] }
	excerpt, isRenamedAway := Excerpt{Lists: []List{}, Unseen: slices.Concat([]string{}, l.Unseen)}, false
	for _, list := range found {
		var shown []fleet.Refusal
		for _, r := range list.Services {
			switch maySubmitted := mayRead(r.Name); {
			case !mayRead(listedName(r)):
				isRenamedAway = isRenamedAway || maySubmitted && q.finds(r.Name)
			case maySubmitted:
				shown = append(shown, withoutOthers(r, mayRead))
			case q.finds(r.AdmittedName):
				shown = append(shown, withoutOthers(underAdmittedName(r), mayRead))
			}
		}
		if list.Services = shown; len(shown) > 0 {
			excerpt.Lists = append(excerpt.Lists, list)
		}
	}
	if slices.ContainsFunc(l.Lists, func(list List) bool { return list.isPartial }) {
		excerpt.Unseen = append(excerpt.Unseen, cutShort)
	}
	if isRenamedAway {
		excerpt.Unseen = append(excerpt.Unseen, "what was submitted under this name, and hooks give a name that the token may not read")
	}
	return excerpt, nil
}

func listedName(r fleet.Refusal) string { return cmp.Or(r.AdmittedName, r.Name) }

// namesIn returns those of a refused service, and of the holders of the keys that it wants.
func namesIn(r fleet.Refusal) []string {
	names := []string{r.Name, listedName(r)}
	claims.HideHolders(r.Reason, func(holder string) bool {
		names = append(names, holder)
		return true
	})
	return names
}

// withoutOthers drops what may tell of other services: the file or the client that submitted this one, and who holds its ID or its keys.
func withoutOthers(r fleet.Refusal, mayRead func(name string) bool) fleet.Refusal {
	r.Origin = ""
	r.Reason = claims.HideHolders(r.Reason, func(holder string) bool { return holder == r.Team || mayRead(holder) })
	if r.State == model.StateConflict {
		r.Reason = "its ID, or that of its sidecar or a check, has another holder; `registrar status` on that node names it"
	}
	return r
}

// nameLike finds the words of a text that may be names.
var nameLike = regexp.MustCompile(`[\pL\pN_-]+`)

// underAdmittedName is for a token that may not read the submitted name. The ID stays, as the catalog would show it.
func underAdmittedName(r fleet.Refusal) fleet.Refusal {
	const hidden = "(submitted name)"
	if nameLike.FindString(r.Name) != r.Name {
		r.Reason = strings.ReplaceAll(r.Reason, r.Name, hidden)
	}
	r.Reason = nameLike.ReplaceAllStringFunc(r.Reason, func(word string) string {
		if word == r.Name {
			return hidden
		}
		return word
	})
	r.Name, r.AdmittedName = r.AdmittedName, ""
	return r
}
