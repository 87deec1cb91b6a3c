package fleet

import (
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

const (
	// failureLife is how long a service counts as failing after an error. It is many times the pause before a retry.
	failureLife = 10 * time.Minute
	maxFailing  = 1 << 14
)

// failures tells the errors that a release brings from those that a service had before it.
// A service is known by its name and by its ID, since hooks may change the one and a deployment the other.
type failures struct {
	mu sync.Mutex
	// first is the first error of the release's hooks on a service that is not excused.
	first string
	// recent has when any hook last failed on a service, under the release in force.
	recent  *lru.Cache[string, time.Time]
	excused map[string]bool
}

func newFailures() *failures {
	recent, _ := lru.New[string, time.Time](maxFailing) // it fails only for a size below one
	return &failures{recent: recent, excused: map[string]bool{}}
}

// ServiceFailed tells that a hook in force has failed on a service, be it the release's or the node's own.
func (m *Member) ServiceFailed(service model.Service) {
	m.failures.recent.Add(service.Name, time.Now())
	m.failures.recent.Add(service.ID, time.Now())
}

// HookFailed tells of an error of one of the release's hooks. During a roll-out, the first that is new is reported.
func (m *Member) HookFailed(hook string, service model.Service, err error) {
	f := m.failures
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.first == "" && !f.excused[service.Name] && !f.excused[service.ID] {
		f.first = hook + ", on " + service.Name + ": " + redact.Text(err.Error())
		signal(m.nudges)
	}
}

// excuseRecent begins a roll-out.
func (f *failures) excuseRecent() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.first, f.excused = "", map[string]bool{}
	for _, service := range f.recent.Keys() {
		if at, _ := f.recent.Peek(service); time.Since(at) < failureLife {
			f.excused[service] = true
		}
	}
}

// excuseFound adds the services that a preview has found to be failing already.
func (f *failures) excuseFound(findings []audit.Finding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, found := range findings {
		if found.Kind == audit.NotPreviewed && found.Message != notRead {
			f.excused[found.Service] = true
			for _, instance := range found.Instances {
				f.excused[instance.ID] = true
			}
		}
	}
}

// forget follows a swap, since the errors until then were those of another release.
func (f *failures) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.first = ""
	f.recent.Purge()
}

func (f *failures) firstOfRelease() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.first
}
