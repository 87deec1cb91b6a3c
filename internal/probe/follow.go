package probe

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// firstProbesApart spreads the first probes of many services, and so all their later ones.
const firstProbesApart = time.Millisecond

// Follower keeps the probes of instances running, and tells an entry point when it must judge one again.
// Its methods never wait for a probe and never call back, so they may be called under a lock.
type Follower[K comparable] struct {
	Prober Prober
	// Edits is [model.Editor] for an instance with other results. It is "" if that cannot be told.
	Edits func(ctx context.Context, key K, results model.ProbeResults) string
	// Changed is called at most once in each interval of a probe, if the decision that is followed no longer holds.
	Changed func(key K)

	mu        sync.Mutex
	instances map[K]*instance
	// nextFirst is when the next probe that is new may start.
	nextFirst time.Time
	isClosed  bool
	running   sync.WaitGroup
}

// instance is one service that is probed.
type instance struct {
	// probing is of the decision that is followed, which is known to hold for the results in holdsFor.
	probing  *model.Probing
	holdsFor model.ProbeResults
	runs     []*run
}

// run is one probe of one instance, with its last result. A run that is waiting has no goroutine.
type run struct {
	probe  model.Probe
	result model.ProbeResult
	// at and since are those of [model.ProbeStatus].
	at, since time.Time
	timer     *time.Timer
	cancel    context.CancelFunc
	// hung is set if the last probe took all its time.
	hung bool
}

func (r *run) note(result model.ProbeResult) {
	r.at = time.Now()
	if (result.Error == "") != (r.result.Error == "") {
		r.since = r.at
	}
	r.result = result
}

func (r *run) stop() {
	if r.timer != nil {
		r.timer.Stop()
		r.cancel()
	}
}

func (in *instance) results() model.ProbeResults {
	results := make(model.ProbeResults, len(in.runs))
	for _, r := range in.runs {
		if !r.at.IsZero() {
			results[r.probe.Name] = r.result
		}
	}
	return results
}

// Follow runs the probes of a decision from now on, or none for nil. A result stays for as long as its target does.
func (f *Follower[K]) Follow(key K, probing *model.Probing) {
	f.mu.Lock()
	defer f.mu.Unlock()
	in := f.instances[key]
	if in == nil && probing == nil || in != nil && in.probing == probing || f.isClosed {
		return
	}
	if in == nil {
		in = &instance{}
		f.put(key, in)
	}
	earlier := in.runs
	in.probing, in.runs = probing, nil
	if probing == nil {
		delete(f.instances, key)
	} else {
		in.holdsFor = probing.Results
		for _, probe := range probing.Probes {
			in.runs = append(in.runs, f.runOf(key, in, probe, earlier))
		}
	}
	for _, r := range earlier {
		if !slices.Contains(in.runs, r) {
			r.stop()
		}
	}
}

func (f *Follower[K]) put(key K, in *instance) {
	if f.instances == nil {
		f.instances = map[K]*instance{}
	}
	f.instances[key] = in
}

// runOf returns the earlier run of a probe, or starts one.
func (f *Follower[K]) runOf(key K, in *instance, probe model.Probe, earlier []*run) *run {
	r := &run{probe: probe}
	for _, old := range earlier {
		if reflect.DeepEqual(old.probe, probe) {
			return old
		}
		if old.probe.Name == probe.Name && old.probe.Target() == probe.Target() {
			r.result, r.at, r.since = old.result, old.at, old.since
		}
	}
	wait := min(max(time.Until(f.nextFirst), 0), probe.Interval)
	f.nextFirst = time.Now().Add(max(time.Until(f.nextFirst), 0) + firstProbesApart)
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel, r.timer = cancel, time.AfterFunc(wait, func() { f.probe(ctx, key, in, r) })
	return r
}

// probe asks once, and sets the time for the next.
func (f *Follower[K]) probe(ctx context.Context, key K, in *instance, r *run) {
	f.mu.Lock()
	if ctx.Err() != nil {
		f.mu.Unlock()
		return
	}
	f.running.Add(1)
	f.mu.Unlock()
	defer f.running.Done()

	started := time.Now()
	if f.take(ctx, key, in, r, f.ask(ctx, r)) {
		f.Changed(key)
		started = time.Now() // so that writes are a whole interval apart, however long each probe takes
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() == nil {
		r.timer.Reset(time.Until(started.Add(r.probe.Interval)))
	}
}

// take keeps a result, and reports whether it calls for another decision. Most do not, even if they have a timestamp.
func (f *Follower[K]) take(ctx context.Context, key K, in *instance, r *run, result model.ProbeResult) bool {
	f.mu.Lock()
	if ctx.Err() != nil { // being stopped says nothing of the service
		f.mu.Unlock()
		return false
	}
	r.note(result)
	results, probing, holdsFor := in.results(), in.probing, in.holdsFor
	f.mu.Unlock()
	switch {
	case results.EqualAt(probing.Reads, holdsFor):
		return false
	case len(results) != len(probing.Results) || probing.Edits == "" || f.Edits(ctx, key, results) != probing.Edits:
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if in.probing == probing {
		in.holdsFor = results
	}
	return false
}

// Once runs each probe of a decision one time, and returns when it has all results. It is not for an instance that is followed.
func (f *Follower[K]) Once(ctx context.Context, key K, probing *model.Probing) {
	in := &instance{probing: probing}
	var asking sync.WaitGroup
	for _, probe := range probing.Probes {
		r := &run{probe: probe}
		in.runs = append(in.runs, r)
		asking.Go(func() { r.note(f.ask(ctx, r)) })
	}
	asking.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.put(key, in)
}

// Results returns the last results for an instance, or nil if it is not followed.
func (f *Follower[K]) Results(key K) model.ProbeResults {
	f.mu.Lock()
	defer f.mu.Unlock()
	if in := f.instances[key]; in != nil {
		return in.results()
	}
	return nil
}

// Statuses returns what people may see of the probes of an instance.
func (f *Follower[K]) Statuses(key K) (statuses []model.ProbeStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if in := f.instances[key]; in != nil {
		for _, r := range in.runs {
			statuses = append(statuses, model.ProbeStatus{Name: r.probe.Name, Code: r.result.Code, Error: r.result.Error, At: r.at, Since: r.since})
		}
	}
	return statuses
}

// Close ends every probe, and waits for those under way and for their calls back. The results stay.
func (f *Follower[K]) Close() {
	f.mu.Lock()
	f.isClosed = true
	for _, in := range f.instances {
		for _, r := range in.runs {
			r.stop()
		}
	}
	f.mu.Unlock()
	f.running.Wait()
}
