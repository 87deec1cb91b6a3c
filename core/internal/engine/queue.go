package engine

import "slices"

// lane says when a job may start.
type lane int

const (
	first lane = iota
	// retry waits behind first attempts and gets at most half of the workers, so that
	// services which hang cannot crowd out the rest.
	retry
	// last waits until the other lanes are empty and their jobs have ended.
	last
	lanes
)

func laneFor(failedBefore bool) lane {
	if failedBefore {
		return retry
	}
	return first
}

type job struct {
	record *record
	lane   lane
}

// queue has the records that wait for one kind of work. A record is in it once, until its job has ended.
type queue struct {
	// work runs without the lock. It returns what to change under it, or nil.
	work func(*record) (commit func())
	// workers is the most jobs that run at once. While it is 0, nothing is queued.
	workers int
	// newestFirst puts what one update adds before what waited already. A new service is then
	// judged within one timeout, however many slow ones came before it.
	newestFirst bool

	// jobs has the lane of each record that waits or runs.
	jobs    map[*record]lane
	added   []*record
	waiting [lanes][]*record
	running [lanes]int
}

func (q *queue) open(workers int) { q.workers, q.jobs = workers, map[*record]lane{} }

func (q *queue) has(r *record) bool {
	_, ok := q.jobs[r]
	return ok
}

// isIdle reports whether the queue is open, and has nothing but retries.
func (q *queue) isIdle() bool {
	return q.workers > 0 && len(q.added)+len(q.waiting[first])+q.running[first] == 0
}

func (q *queue) add(r *record, l lane) {
	if l == first && q.jobs[r] == retry { // a new wish does not wait behind the retries of others
		if i := slices.Index(q.waiting[retry], r); i >= 0 {
			q.waiting[retry] = slices.Delete(q.waiting[retry], i, i+1)
			delete(q.jobs, r)
		}
	}
	if q.workers == 0 || q.has(r) {
		return
	}
	q.jobs[r] = l
	if l == first && q.newestFirst {
		q.added = append(q.added, r)
	} else {
		q.waiting[l] = append(q.waiting[l], r)
	}
}

func (q *queue) next() (job, bool) {
	if len(q.added) > 0 {
		q.waiting[first], q.added = append(q.added, q.waiting[first]...), nil
	}
	var l lane
	switch {
	case q.running[first]+q.running[retry]+q.running[last] >= q.workers:
		return job{}, false
	case len(q.waiting[first]) > 0:
		l = first
	case len(q.waiting[retry]) > 0 && 2*q.running[retry] < q.workers:
		l = retry
	case len(q.waiting[last]) > 0 && q.running[first]+q.running[retry] == 0:
		l = last
	default:
		return job{}, false
	}
	j := job{q.waiting[l][0], l}
	q.waiting[l] = q.waiting[l][1:]
	q.running[l]++
	return j, true
}

func (e *Engine) nextJob(q *queue) (job, bool) {
	if e.work == nil || e.work.Err() != nil {
		return job{}, false
	}
	return q.next()
}

// serve is one worker. It does j, and then whatever q has next.
func (e *Engine) serve(q *queue, j job) {
	for more := true; more; {
		commit := q.work(j.record)
		e.update(func() {
			q.running[j.lane]--
			delete(q.jobs, j.record)
			if commit != nil {
				commit()
			}
			e.mark(j.record)
			e.planDirty()
			j, more = e.nextJob(q)
		})
	}
}

// unfinished counts the jobs that wait or run.
func (e *Engine) unfinished() (n int) {
	e.locked(func() { n = len(e.judging.jobs) + len(e.writes.jobs) + len(e.batched.jobs) })
	return n
}
