package overview

import (
	"context"
	"net/http"
	"os"
	"reflect"
	"time"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// criticalFor is the default of `registrar stale`.
const criticalFor = time.Hour

// Members is a fleet's status, with what its members have refused.
type Members struct {
	fleet.Status
	Refusals []fleet.Refusals
	// RefusalsTrouble is why those could not be read.
	RefusalsTrouble string
	// HidesCoordinator is set if the token may not read who that is.
	HidesCoordinator bool
}

// Stale is what is listed and dead.
type Stale struct {
	stale.Report
	// Unseen says what could not be read, or taken into account.
	Unseen []string
}

// readMembers returns the last value itself if nothing has changed, so that no new model is built.
func (r *Reader) readMembers(ctx context.Context) (*Members, error) {
	f, m := r.opts.Fleet, &Members{}
	trust, err := f.ReadTrust()
	if err != nil {
		return nil, err
	}
	m.Status, err = f.Status(ctx, trust)
	// The coordinator's lock is read last, and a plain member has no right to it.
	if consulapi.Status(err) == http.StatusForbidden && m.Prefix != "" {
		m.HidesCoordinator = true
	} else if err != nil {
		return nil, err
	}
	if m.Refusals, err = f.ReadRefusals(ctx); err != nil {
		m.RefusalsTrouble = redact.Text(err.Error())
	}
	if last := r.members.get(0).Value; reflect.DeepEqual(last, m) {
		return last, nil
	}
	return m, nil
}

func (r *Reader) readClaims(ctx context.Context) (claims.Listing, error) {
	entries, err := shared.Storage{Fleet: r.opts.Fleet}.List(ctx)
	listing := claims.List(entries)
	for i, damage := range listing.Errors {
		listing.Errors[i] = redact.Text(damage)
	}
	return listing, err
}

func (r *Reader) readStale(ctx context.Context) (*Stale, error) {
	audited := r.opts.Audit()
	if audited.Time.IsZero() { // this member has just ceased to be the coordinator
		return nil, nil
	}
	agent, options := r.opts.Agent()
	snapshot, err := stale.ReadWith(ctx, agent, audited.Value.Judged.Catalog)
	if err != nil {
		return nil, err
	}
	unseen := snapshot.Unseen
	for _, err := range snapshot.Errors {
		unseen = append(unseen, redact.Text(err.Error()))
	}
	stored, err := stale.LoadHistory(r.historyPath())
	if err != nil {
		unseen = append(unseen, "what `registrar stale` saw critical cannot be read: "+err.Error())
	}
	now := time.Now().UTC()
	r.history = r.history.After(snapshot, now).Earliest(stored.After(snapshot, now))
	opts := stale.Options{Agent: options, History: r.history, Now: now, CriticalFor: criticalFor, IsReadElsewhere: true}
	return &Stale{stale.Find(snapshot, opts), unseen}, nil
}

func (r *Reader) historyPath() string {
	_, options := r.opts.Agent()
	path, _ := stale.HistoryPath(r.opts.DataDir, options.Address) // it fails only without a data directory, which a member has
	return path
}

// whenHistoryWasWritten is zero if `registrar stale` has stored none.
func (r *Reader) whenHistoryWasWritten() time.Time {
	info, err := os.Stat(r.historyPath())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
