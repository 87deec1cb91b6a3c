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

// stayRegistered keeps the member's own service on the agent. A failure is reported, and stops nothing.
func (m *Member) stayRegistered(ctx context.Context) {
	var (
		written    map[string]string
		counts     Counts
		ofProcess  []string
		hasSummary bool
		summaryDue = time.Now().Add(firstSummary)
	)
	for failures := 0; ; {
		// The first trouble is told at once, so that `fleet status` does not call a member sound for a minute.
		isDue, isSound := !time.Now().Before(summaryDue), counts.Failing+len(ofProcess) == 0
		if isDue || isSound && hasSummary {
			if now, problems := m.Host.Summary(); isDue || now.Failing+len(problems) > 0 {
				counts, ofProcess, hasSummary = now, problems, true
				summaryDue = time.Now().Add(summaryPeriod)
			}
		}
		asking, stopAsking := context.WithTimeout(ctx, nodeWait)
		_ = m.learnNode(asking) // the last name stands
		stopAsking()
		meta := m.listed(counts, ofProcess).meta(m.Prefix)
		var err error
		if !maps.Equal(meta, written) || m.heartbeat(ctx) != nil { // the agent may have lost it
			err = m.register(ctx, meta)
		}
		wait := min(heartbeatPeriod, time.Until(summaryDue))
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
