package fleet

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// Host is the process that a member is a part of. Only Summary, Node and Begin are called beside the other methods.
type Host interface {
	// Begin lets a process that has just started judge services by the release that it has. It may be repeated.
	Begin()
	// Node asks the agent for its name, or returns the last. It fails while that is not known.
	Node(ctx context.Context) (string, error)
	// Preview says within a time what a release would do, and changes nothing.
	Preview(ctx context.Context, release Unpacked, within time.Duration) (Effects, error)
	// Swap puts a release in force, or none. Unless within is zero, it does a Preview first.
	// After an error nothing has changed.
	Swap(ctx context.Context, release Unpacked, within time.Duration, overrideBrake bool) (Effects, error)
	// Submissions returns the services that the process has been given.
	Submissions() []model.Submission
	// Summary counts the services, and lists the problems of the process.
	Summary() (Counts, []string)
}

// MemberOptions configure a Member.
type MemberOptions struct {
	Fleet
	Host           Host
	Owner, Version string
	Disk           Disk
	Download       Download
	// HasOwnCatalog is set if the process runs the built-in catalog, which needs no agent.
	HasOwnCatalog bool
	// Disturbed, if set, is called when KV may have been restored from a snapshot, or lost.
	Disturbed func()
	// Refusals, if set, lists what the member publishes. isComplete is false while sources are yet to be read and judged.
	Refusals func() (_ []Refusal, isComplete bool)
	Log      hclog.Logger
}

// Member follows the pointer, answers plans and keeps itself registered.
type Member struct {
	MemberOptions
	// nudges ask for another look at what is published, and news for another registration.
	nudges, news chan struct{}
	// statusChanges ask for another look at the process's refusals, and disturbances for one at those in KV.
	statusChanges, disturbances chan struct{}

	// These belong to the goroutine that follows the pointer.
	state state
	// refusedSerial is that of a pointer whose release does not load. That stands until the pointer or the configuration changes.
	refusedSerial uint64
	// answered is the index in KV of the last candidate, since two may have one serial.
	answered  uint64
	candidate Ref
	// unstored is a candidate for which the disk had no room.
	unstored []byte
	// reportsAs is the name under which it has last reported.
	reportsAs string
	// stage is the report for a roll-out. It is known unless the release came before a restart, and sent if KV has it.
	stage                     Report
	isStageKnown, isStageSent bool
	// stageRead is the serial of the pointer for which the report was compared with KV.
	stageRead uint64
	lookAgain *time.Timer

	failures *failures

	mu       sync.Mutex
	view     View
	problems [topics]string
	// node is the agent's name, and refuses the fingerprint of a pointer that is refused.
	node, refuses string
	mayRetry      bool
	// seenSerial is what the registration says, and lacks what Lacks returns.
	seenSerial uint64
	lacks      string
	// mayNotPublish is set while the token lacks the right to the key of its refusals.
	mayNotPublish bool
}

// View is what a member says of itself.
type View struct {
	// Release is the digest of the one in force, and empty for none.
	Release string
	// Pointer is the last that it has accepted, and is zero until then.
	Pointer  Pointer
	Problems []string
}

// topic is what a problem is about. Each has one at a time, and they are shown in this order.
type topic int

const (
	aboutPointer topic = iota
	aboutRelease
	aboutReports
	aboutDisk
	aboutCandidate
	aboutRegistration
	topics
)

// NewMember reads the member's state, and returns the release that it has kept. The caller loads that, and tells Loaded.
func NewMember(opts MemberOptions) (_ *Member, kept Unpacked, keptErr error) {
	m := &Member{MemberOptions: opts, nudges: make(chan struct{}, 1), news: make(chan struct{}, 1), failures: newFailures()}
	m.statusChanges, m.disturbances = make(chan struct{}, 1), make(chan struct{}, 1)
	if m.state, keptErr = opts.Disk.readState(); m.state.Prefix != opts.Prefix { // another fleet's serials mean nothing here
		m.state.Prefix, m.state.Serial, m.state.Fingerprint = opts.Prefix, 0, ""
	}
	if keptErr == nil {
		kept, keptErr = opts.Disk.Kept()
	}
	return m, kept, keptErr
}

// Loaded takes the result of loading the kept release. It is called before Run.
func (m *Member) Loaded(kept Unpacked, err error) {
	if err != nil {
		m.setProblem(aboutRelease, errors.New("the kept release does not load: "+err.Error()))
	} else {
		m.view.Release = kept.Digest
	}
}

// View may be called from any goroutine.
func (m *Member) View() View {
	m.mu.Lock()
	defer m.mu.Unlock()
	view := m.view
	view.Problems = nonEmpty(m.problems[:])
	return view
}

func nonEmpty(texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(t string) bool { return t == "" })
}

// setProblem logs a problem that is new. nil ends it.
func (m *Member) setProblem(about topic, err error) {
	problem := redact.Text(text.OfError(err))
	m.mu.Lock()
	defer m.mu.Unlock()
	if problem == m.problems[about] {
		return
	}
	m.problems[about] = problem
	if about != aboutRegistration {
		signal(m.news)
	}
	if problem != "" {
		m.Log.Error(problem)
	}
}

// Retry gives a release that did not load another try, after a change of the configuration.
func (m *Member) Retry() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mayRetry = true
	signal(m.nudges)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// How long a member waits to try again: for its node's name, for the pointer, and for the rest.
var (
	nodeRetry  = backoff.Policy{First: time.Second, Limit: 2 * time.Second}
	readRetry  = backoff.Policy{First: time.Second, Limit: 5 * time.Second}
	writeRetry = backoff.Policy{First: time.Second, Limit: 30 * time.Second}
)

// Run returns once ctx has ended.
func (m *Member) Run(ctx context.Context) {
	var waitToBegin time.Duration
	if m.awaitConsul(ctx) {
		waitToBegin = catchUpTime
	}
	defer time.AfterFunc(waitToBegin, m.Host.Begin).Stop()

	for failures := 1; ; failures++ {
		err := m.learnNode(ctx)
		m.setProblem(aboutRegistration, err)
		if err == nil {
			break
		} else if !backoff.Sleep(ctx, nodeRetry.After(failures)) {
			return
		}
	}
	listings := make(chan listing, 1)
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { m.watch(ctx, listings) })
	loops.Go(func() { m.stayRegistered(ctx) })
	if m.Refusals != nil {
		loops.Go(func() { m.publishRefusals(ctx) })
	}
	m.lookAgain = time.NewTimer(math.MaxInt64) // until a stage needs it
	defer m.lookAgain.Stop()

	var latest listing
	var retry <-chan time.Time
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case latest = <-listings:
		case <-m.nudges:
		case <-m.lookAgain.C:
		case <-retry:
		}
		if latest.current == nil || m.follow(latest.current, m.name(), latest.entries) {
			failures, retry = 0, nil
		} else {
			failures++
			retry = time.After(writeRetry.After(failures))
		}
	}
}

// learnNode follows an agent that has come back under another name.
func (m *Member) learnNode(ctx context.Context) error {
	node, err := m.Host.Node(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && node != m.node {
		m.node = node
		signal(m.nudges)
	}
	return err
}

func (m *Member) name() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Name(m.node, m.Owner)
}

// listing is what is published.
type listing struct {
	entries []consulapi.Entry
	// current ends when something else is published, so that a rollback never waits behind a preview.
	current context.Context
	outdate context.CancelFunc
}

// watch sends what is published whenever a query for it ends.
func (m *Member) watch(ctx context.Context, listings chan listing) {
	latest := listing{outdate: func() {}}
	isSame := func(a, b consulapi.Entry) bool { return a.Key == b.Key && a.ModifyIndex == b.ModifyIndex }
	for index, failures := uint64(0), 0; ; {
		began := time.Now()
		entries, next, err := m.KV.List(ctx, m.Key(published), index, longWait)
		pause := 100 * time.Millisecond // so that no writer can make every member spin
		if ctx.Err() != nil {
			return
		} else if err != nil {
			failures++
			index, pause = 0, readRetry.After(failures)
			m.setProblem(aboutPointer, errors.New("the pointer cannot be read, so the hooks stay as they are: "+err.Error()))
		} else {
			// A restore ends every blocking query early, and with no news.
			isCutShort := next <= index && time.Since(began) < longWait
			if isCutShort || next < index || failures > 0 || len(entries) < len(latest.entries) {
				signal(m.disturbances)
				if m.Disturbed != nil {
					m.Disturbed()
				}
			}
			index, failures = next, 0
			if latest.current == nil || !slices.EqualFunc(entries, latest.entries, isSame) {
				latest.outdate()
				latest.current, latest.outdate = context.WithCancel(ctx)
			}
			latest.entries = entries
			select {
			case <-listings: // one that has not been taken yet
			default:
			}
			listings <- latest
		}
		if !backoff.Sleep(ctx, pause) {
			return
		}
	}
}
