package fleet

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
)

const (
	// A member's check has this TTL. A heartbeat that changes no status reaches no server.
	presenceTTL, heartbeatPeriod = 30 * time.Second, 10 * time.Second
	// summaryPeriod bounds how often a member writes for its counts, and for problems that are not the fleet's.
	summaryPeriod = time.Minute
	// firstSummary is when they are first taken, by which time the sources have been judged.
	firstSummary = 2 * time.Second
	// nodeWait bounds how long a heartbeat waits to learn the agent's name.
	nodeWait = 2 * time.Second
)

// summary is what a member's registration says of its process.
type summary struct {
	counts   Counts
	problems []string
	isTaken  bool
	due      time.Time
	// recoveries bound the writes of a member whose trouble comes and goes.
	recoveries allowance
}

// update takes a new summary when one is due. The first trouble and the end of one do not wait for that,
// so that a member is called neither sound nor troubled for a minute longer than it is.
func (s *summary) update(take func() (Counts, []string), now time.Time) {
	isDue := !now.Before(s.due)
	if !isDue && !s.isTaken {
		return
	}
	counts, problems := take()
	hasBegun := s.counts.Failing+len(s.problems) == 0 && counts.Failing+len(problems) > 0
	hasEnded := len(problems) < len(s.problems) || counts.Failing == 0 && s.counts.Failing > 0
	if isDue || hasBegun || hasEnded && s.recoveries.take(now, summaryPeriod) == 0 {
		s.counts, s.problems, s.isTaken, s.due = counts, problems, true, now.Add(summaryPeriod)
	}
}

// stayRegistered keeps the member's own service on the agent. A failure is reported, and stops nothing.
func (m *Member) stayRegistered(ctx context.Context) {
	var written map[string]string
	told := summary{due: time.Now().Add(firstSummary)}
	for failures := 0; ; {
		told.update(m.Host.Summary, time.Now())
		asking, stopAsking := context.WithTimeout(ctx, nodeWait)
		_ = m.learnNode(asking) // the last name stands
		stopAsking()
		meta := m.listed(told.counts, told.problems).meta(m.Prefix)
		var err error
		if !maps.Equal(meta, written) || m.heartbeat(ctx) != nil { // the agent may have lost it
			err = m.register(ctx, meta)
		}
		wait := min(heartbeatPeriod, time.Until(told.due))
		if err != nil {
			failures++
			written, wait = nil, writeRetry.After(failures)
			err = fmt.Errorf("it cannot register as a member, so the fleet does not see it: %w", err)
		} else {
			written, failures = meta, 0
		}
		if ctx.Err() != nil {
			return
		}
		m.setProblem(aboutRegistration, err)
		select {
		case <-ctx.Done():
			return
		case <-m.news:
		case <-time.After(wait):
		}
	}
}

func (m *Member) listed(counts Counts, ofProcess []string) Listed {
	m.mu.Lock()
	defer m.mu.Unlock()
	listed := Listed{Node: m.node, Owner: m.Owner, Version: m.Version, Release: m.view.Release, Counts: counts}
	listed.refuses, listed.seenSerial, listed.library = m.refuses, m.seenSerial, encodeLibrary(ownLibrary())
	listed.MayNotPublish = m.mayNotPublish
	listed.Problems = nonEmpty(m.problems[:aboutRegistration])
	if listed.Release == "" && !m.Optional && m.problems[aboutRelease] == "" {
		listed.Problems = append(listed.Problems, AwaitsRelease)
	}
	listed.Problems = append(listed.Problems, ofProcess...)
	return listed
}

// AwaitsRelease is said of a member that is not optional, and has no release.
const AwaitsRelease = "it waits for a first release, and registers nothing until then"

func (m *Member) register(ctx context.Context, meta map[string]string) error {
	id := marks.MemberID(m.Owner)
	check := map[string]string{"CheckID": id, "Name": "registrar is running", "TTL": presenceTTL.String(), "Status": "passing"}
	body := map[string]any{"ID": id, "Name": m.Service, "Meta": meta, "Check": check}
	err := m.KV.Put(ctx, "agent/service/register", nil, body, nil)
	if err != nil {
		return err
	}
	return m.heartbeat(ctx) // a check that exists keeps its status
}

func (m *Member) heartbeat(ctx context.Context) error {
	return m.KV.Put(ctx, "agent/check/pass/"+marks.MemberID(m.Owner), nil, nil, nil)
}
