package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/fleet/kv"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Host is the process that a member is a part of. Only Summary and Node are called beside the other methods.
type Host interface {
	// Node is the agent's name. It fails while that is not known.
	Node(ctx context.Context) (string, error)
	// Preview says what a release would do, and changes nothing.
	Preview(ctx context.Context, release Unpacked) (Effects, error)
	// Swap puts a release in force, or none, and says what that has done. After an error nothing has changed.
	Swap(ctx context.Context, release Unpacked, overrideBrake bool) (Effects, error)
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
	Log            hclog.Logger
}

// Member follows the pointer, answers plans and keeps itself registered.
type Member struct {
	MemberOptions
	// nudges ask for another look at what is published, and news for another registration.
	nudges, news chan struct{}

	// These belong to the goroutine that follows the pointer.
	state state
	// refusedSerial is that of a pointer whose release does not load. That stands until the pointer or the configuration changes.
	refusedSerial uint64
	// answered is the index in KV of the last candidate, since two may have one serial.
	answered  uint64
	candidate Ref
	// stage is the report for a roll-out, stageSent what KV has of it, and stageRead the serial of the pointer for which that was read.
	stageRead uint64
	stage     Report
	stageSent []byte

	mu       sync.Mutex
	view     View
	problems map[string]string
	// failure is the first error of a hook since the last swap, and refuses the fingerprint of a pointer that is refused.
	failure, refuses string
	mayRetry         bool
}

// View is what a member says of itself.
type View struct {
	// Release is the digest of the one in force, and empty for none.
	Release string
	// Pointer is the last that it has accepted, and is zero until then.
	Pointer  Pointer
	Problems []string
}

// What a problem can be about. Each has one at a time.
const aboutPointer, aboutRelease, aboutReports, aboutDisk, aboutRegistration = "1", "2", "3", "4", "5"

// NewMember reads the member's state, and returns the release that it has kept. The caller loads that, and tells Loaded.
func NewMember(opts MemberOptions) (_ *Member, kept Unpacked, keptErr error) {
	m := &Member{MemberOptions: opts, nudges: make(chan struct{}, 1), news: make(chan struct{}, 1), problems: map[string]string{}}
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
	for _, about := range slices.Sorted(maps.Keys(m.problems)) {
		view.Problems = append(view.Problems, m.problems[about])
	}
	return view
}

// setProblem logs a problem that is new. nil ends it.
func (m *Member) setProblem(about string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.problems[about]
	if delete(m.problems, about); err != nil {
		m.problems[about] = redact.Text(err.Error())
	}
	if now := m.problems[about]; now != before && about != aboutRegistration {
		signal(m.news)
	}
	if now := m.problems[about]; now != before && now != "" {
		m.Log.Error(now)
	}
}

// HookFailed tells of an error of one of the release's hooks. During a roll-out, the first is reported.
func (m *Member) HookFailed(hook string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == "" {
		m.failure = hook + ": " + redact.Text(err.Error())
		signal(m.nudges)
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

// Run returns once ctx has ended.
func (m *Member) Run(ctx context.Context) {
	var node string
	for failures := 1; ; failures++ {
		var err error
		node, err = m.Host.Node(ctx)
		if m.setProblem(aboutRegistration, err); err == nil {
			break
		} else if !Sleep(ctx, min(Backoff(failures), 2*time.Second)) {
			return
		}
	}
	listings := make(chan []kv.Entry)
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { m.watch(ctx, listings) })
	loops.Go(func() { m.stayRegistered(ctx, node) })

	var entries []kv.Entry
	var retry <-chan time.Time
	for failures, hasListed := 0, false; ; {
		select {
		case <-ctx.Done():
			return
		case entries = <-listings:
			hasListed = true
		case <-m.nudges:
		case <-retry:
		}
		if retry = nil; hasListed && !m.follow(ctx, Name(node, m.Owner), entries) {
			failures++
			retry = time.After(Backoff(failures))
		} else {
			failures = 0
		}
	}
}

// watch sends what is published whenever a query for it ends.
func (m *Member) watch(ctx context.Context, listings chan<- []kv.Entry) {
	for index, failures := uint64(0), 0; ; {
		entries, next, err := m.KV.List(ctx, m.Key(published), index, longWait)
		pause := 100 * time.Millisecond // so that no writer can make every member spin
		if ctx.Err() != nil {
			return
		} else if index = next; err != nil {
			failures++
			index, pause = 0, min(Backoff(failures), 5*time.Second)
			m.setProblem(aboutPointer, errors.New("the pointer cannot be read, so the hooks stay as they are: "+err.Error()))
		} else {
			failures = 0
			select {
			case listings <- entries:
			case <-ctx.Done():
			}
		}
		if !Sleep(ctx, pause) {
			return
		}
	}
}
