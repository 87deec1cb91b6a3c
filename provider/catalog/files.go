package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// A failover must not go back to older files. So a record in KV names the files in force, by a digest of what they
// declare, and a new leader writes at once only if it has those, or has edited them since. Any other waits until the
// processes agree on its files.

const (
	recordFormat = 1
	// keptPassed is how many digests that were passed over the record remembers.
	keptPassed = 32
	// observerLag is how long a stalled observer may hold up a write.
	observerLag = 2 * time.Second
)

// filesRecord outlives every process. Only the leader writes it.
type filesRecord struct {
	// Format is the version of this record, and of the other keys below the lock.
	Format int    `json:"format"`
	Files  string `json:"files"`
	// Since is the index at which Files came into force. It is zero if that is the key's own.
	Since uint64 `json:"since,omitempty"`
	// Processes is how many run, or did until less than the grace ago.
	Processes int `json:"processes"`
	// Passed are files that are known not to be the newest, the oldest first.
	Passed []passedFiles `json:"passed,omitempty"`
}

// passedFiles return only once some number of processes have them: as many as ran when they were replaced, or for
// those of standbys one more than had them. That tells a rollback of all from hosts that have missed a change.
type passedFiles struct {
	Files     string `json:"files"`
	Processes int    `json:"processes"`
}

func (r filesRecord) processesFor(files string) int {
	if i := slices.IndexFunc(r.Passed, func(p passedFiles) bool { return p.Files == files }); i >= 0 {
		return r.Passed[i].Processes
	}
	return 0
}

// pass notes that files are not the newest, or with no processes that they are.
func (r *filesRecord) pass(files string, processes int) {
	r.Passed = slices.DeleteFunc(slices.Clone(r.Passed), func(p passedFiles) bool { return p.Files == files })
	if files != "" && files != r.Files && processes > 1 {
		r.Passed = append(r.Passed, passedFiles{files, processes})
	}
	r.Passed = r.Passed[max(0, len(r.Passed)-keptPassed):]
}

// ownFiles is what the source of this process declares.
type ownFiles struct {
	entries map[model.Key]declaration
	// sum adds up the digests of the entries. unjudged counts those without a decision.
	sum      uint64
	unjudged int
	// unwritten has the services that the engine has said it may write.
	unwritten map[model.Key]bool
	// had are the settled sums since the files in force, the present one last.
	had []string
}

type declaration struct {
	entry    *model.Entry
	digest   uint64
	isJudged bool
}

// take leaves out where a service is declared, which may differ from host to host.
func (f *ownFiles) take(key model.Key, status model.Status) {
	delete(f.unwritten, key)
	if slices.Contains([]model.State{model.StatePending, model.StateWithdrawn, model.StateFailing, model.StateConflict}, status.State) {
		f.unwritten[key] = true
	}
	d, existed := f.entries[key]
	f.sum -= d.digest
	if existed && !d.isJudged {
		f.unjudged--
	}
	if status.Entry == nil {
		delete(f.entries, key)
		return
	}
	if d.entry != status.Entry {
		node := cmp.Or(status.Entry.Node, &model.Node{}).WithoutMarks() // which come and go with an error in any file
		d.digest, _ = strconv.ParseUint(marks.Digest([]any{node, status.Entry.Service}), 16, 64)
	}
	d.entry, d.isJudged = status.Entry, status.Decision != nil
	f.entries[key], f.sum = d, f.sum+d.digest
	if !d.isJudged {
		f.unjudged++
	}
}

func (f *ownFiles) isSettled() bool { return f.digest() == strconv.FormatUint(f.sum, 16) }

func (f *ownFiles) settle() {
	if !f.isSettled() {
		f.had = append(f.had, strconv.FormatUint(f.sum, 16))
	}
}

// digest is empty until the files have first settled.
func (f *ownFiles) digest() string {
	if len(f.had) == 0 {
		return ""
	}
	return f.had[len(f.had)-1]
}

// forgetBefore is for files that have come into force. What this process had before them, or instead, is not newer.
func (f *ownFiles) forgetBefore(files string) {
	for i, had := range slices.Backward(f.had) {
		if had == files {
			f.had = f.had[i:]
			return
		}
	}
	f.had = f.had[max(0, len(f.had)-1):]
}

// dissent says why the processes do not agree on some files, or is empty.
func (g *group) dissent(files string, grace time.Duration) string {
	for _, other := range g.board.peers {
		if other.Files != files {
			return other.Name + " has other files. Give all processes the same"
		}
	}
	if g.isMissingOne(grace) {
		return fmt.Sprintf("a process that has left may be back within %s", grace)
	}
	return ""
}

// objection says why the leader must not put its files in force yet, or is empty. It is called under the lock.
func (s *source) objection(grace time.Duration) string {
	g, files := s.group, s.files.digest()
	record := g.board.record
	if !g.isStranger && slices.Contains(s.files.had, record.Files) {
		return ""
	}
	if dissent := g.dissent(files, grace); dissent != "" {
		return dissent
	}
	if g.isStranger && time.Since(s.term.began) < grace {
		return fmt.Sprintf("the last leader, of an earlier release, may be back within %s", grace)
	}
	if needed := record.processesFor(files); len(g.board.peers)+1 < needed {
		return fmt.Sprintf("newer ones have replaced them. Update them; or to go back, run %d processes with them, or delete the key %s",
			needed, g.key+filesKey)
	}
	return ""
}

// review decides what the leader may do, and returns the record as it should be. It is called under the lock.
func (s *source) review(grace time.Duration) filesRecord {
	g, t, files := s.group, s.term, s.files.digest()
	record, processes := g.board.record, len(g.board.peers)+1
	record.Format, record.Since = recordFormat, g.board.since()
	if !g.isMissingOne(grace) {
		record.Processes = processes
	}
	// Files that declare nothing, as those of a volume that is not mounted, replace none that they were not edited from.
	isVoid := len(s.files.entries) == 0 && record.Files != "" && !slices.Contains(s.files.had, record.Files)
	if !t.isInForce && !isVoid {
		objection := s.objection(grace)
		t.isInForce, t.Waits = objection == "", ""
		if !t.isInForce {
			t.Waits = "leads, and changes no service, since its files may not be the newest: " + objection
		}
	}
	if !t.isInForce {
		return record
	}

	g.isStranger, t.AgreedAt = false, 0
	if replaced := record.Files; replaced != files {
		record.Files, record.Since = files, 0
		record.pass(files, 0)
		holders := map[string]int{}
		for _, other := range g.board.peers {
			holders[other.Files]++
		}
		for _, other := range g.board.peers {
			record.pass(other.Files, holders[other.Files]+1)
		}
		record.pass(replaced, processes)
	} else if len(s.files.entries) > 0 && g.dissent(files, grace) == "" {
		t.AgreedAt = record.Since
	}

	// A process that joins with other files may be the first of a deployment. One that stays alone with them is not.
	differing := map[string]time.Time{}
	for _, other := range g.board.peers {
		differing[other.Files] = cmp.Or(t.differing[other.Files], time.Now())
		if time.Since(differing[other.Files]) > 3*grace && record.processesFor(other.Files) == 0 {
			record.pass(other.Files, 2)
		}
	}
	t.differing = differing
	return record
}

func (b *board) since() uint64 { return cmp.Or(b.record.Since, b.files.ModifyIndex) }

// keepRecord has the leader review its files, on a board that is no older than its term.
func (p *Provider) keepRecord(ctx context.Context, s *source) error {
	var write []consulapi.Op
	var b *board
	var hasChanged bool
	p.locked(func() {
		t := s.term
		b = s.group.board
		if t == nil || b.lock.Session != t.fence.session || b.isOutdated || !s.files.isSettled() {
			return
		}
		before, wasInForce, stored := t.Term, t.isInForce, b.record
		record := s.review(p.opts.Grace)
		hasChanged, stored.Since = t.Term != before || t.isInForce != wasInForce, b.since()
		if len(record.Passed) == 0 {
			record.Passed = nil
		}
		if !reflect.DeepEqual(record, stored) {
			write = []consulapi.Op{
				{Verb: "check-session", Key: t.fence.key, Session: t.fence.session},
				consulapi.Replace(s.group.key+filesKey, b.files, jsontree.Raw(record)),
			}
		}
	})
	if hasChanged {
		p.opts.LeadChanged()
	}
	if write == nil {
		return nil
	}
	_, err := p.client.Do(ctx, write...)
	if err != nil && !errors.Is(err, consulapi.ErrConflict) {
		return err
	}
	p.locked(func() { b.isOutdated = true }) // the next board shows what has become of it
	return nil
}

// fenceOf returns the fence for a write from the files of a source. It first waits until the record names
// them, so that the next leader knows of the write even if this one ends right after it.
func (p *Provider) fenceOf(ctx context.Context, sourceName string, service model.Key) (f fence, err error) {
	var s *source
	p.locked(func() { s = p.source(sourceName) })
	// An edit reaches the observer by another way than its write, and perhaps later.
	observing, cancel := context.WithTimeout(ctx, observerLag)
	defer cancel()
	p.await(observing, s, func() bool { return s.files.unwritten[service] })

	isSettled := p.await(ctx, s, func() bool {
		switch t := s.term; {
		case t == nil || !t.isInForce:
			err = fmt.Errorf("%w: this process does not lead source %q", model.ErrUnavailable, s.name)
		case s.files.isSettled() && s.group.board.record.Files == s.files.digest():
			f = t.fence
		case s.group.err() != nil:
			err = fmt.Errorf("%w: %w", model.ErrUnavailable, s.group.err())
		default:
			return false
		}
		return true
	})
	if !isSettled {
		return f, fmt.Errorf("%w: %w", model.ErrUnavailable, ctx.Err())
	}
	return f, err
}
