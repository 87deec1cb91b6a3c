// Package file is the source for Consul's definition files.
package file

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/support/filewatch"
)

const (
	// removalDelay outlasts an editor's save, so a half-saved file removes nothing.
	removalDelay = 2 * time.Second
	// DefaultMassRemovalDelay outlasts the refilling of a folder.
	DefaultMassRemovalDelay = 30 * time.Second
	// clockGrain is the coarsest modification time of a file system. A file that is
	// younger may change again without its time changing.
	clockGrain = 2 * time.Second
	// Stdin is the path that stands for standard input.
	Stdin = "-"
)

// Options configure a Source.
type Options struct {
	Name string
	// Paths are files and folders. As in Consul, folders are not searched further down.
	Paths []string
	// AllowEmpty takes a folder without definition files as meant, not as a lost mount.
	AllowEmpty bool
	// MassRemovalDelay is that of [model.SourceInfo]. Zero is the default.
	MassRemovalDelay time.Duration
	// Poll, if set, makes the source follow its files, and look at least this often.
	Poll   time.Duration
	Limits definition.Limits
	Stdin  io.Reader
	// Executor, if set, runs the script checks.
	Executor model.Executor
	// External and Owner are set for services without an agent. Provider is that of every entry.
	External *definition.External
	Owner    string
	Provider string
	// Peers, if set, is shared by the sources between which files may move. All must be made before one runs.
	Peers *Peers
}

// Peers lets a source that withdraws a service have the others read their files at once. The service may
// have moved to a folder that sends no events, which would otherwise be read only after the removal.
type Peers []*Source

func (p *Peers) wakeAllBut(s *Source) {
	for _, peer := range *p {
		if peer != s {
			select {
			case peer.wake <- struct{}{}:
			default:
			}
		}
	}
}

// Source is a model.Source. It is not safe for concurrent use.
type Source struct {
	opts Options
	wake chan struct{}
	// cache has each file by its origin, and folders each listing by its real path, as of the last scan.
	cache   map[string]*parsed
	folders map[string][]fs.DirEntry
	// lastSkipped is what that scan skipped.
	lastSkipped []model.Skipped
}

// parsed is a file as it was last read.
type parsed struct {
	// location is the real path. It and info are unset for what is no file.
	location string
	info     fs.FileInfo
	read     time.Time
	file     definition.File
}

// New returns a source that has read nothing yet.
func New(opts Options) *Source {
	opts.Limits = opts.Limits.WithDefaults()
	opts.Peers = cmp.Or(opts.Peers, new(Peers))
	s := &Source{opts: opts, wake: make(chan struct{}, 1)}
	*opts.Peers = append(*opts.Peers, s)
	return s
}

// Info implements model.Source.
func (s *Source) Info() model.SourceInfo {
	return model.SourceInfo{Kind: "file", Name: s.opts.Name, RemovalDelay: removalDelay, MassRemovalDelay: cmp.Or(s.opts.MassRemovalDelay, DefaultMassRemovalDelay)}
}

// Run implements model.Source.
func (s *Source) Run(ctx context.Context, publish func(model.Snapshot)) error {
	if s.opts.Poll == 0 {
		// Nothing can interrupt the reading of a pipe, so it is left behind.
		read := make(chan model.Snapshot, 1)
		go func() { read <- s.read() }()
		select {
		case snapshot := <-read:
			publish(snapshot)
		case <-ctx.Done():
		}
		return nil
	}
	var checks lingering
	var whole []model.Entry // of the last complete snapshot
	filewatch.LoopSooner(ctx, s.opts.Poll, s.wake, func(touched filewatch.Touched) (paths []string, again time.Duration) {
		sc := s.scan(touched)
		expired := checks.update(sc, time.Now())
		if sc.changed || expired {
			sc.files = append(sc.files, checks.file(sc.files))
			snapshot := sc.snapshot()
			if snapshot.Partial {
				snapshot.Unknown = s.inLostFiles(whole)
			} else {
				if len(*s.opts.Peers) > 1 && (whole == nil || lacksAny(snapshot.Entries, whole, entryID)) {
					s.opts.Peers.wakeAllBut(s)
				}
				whole = snapshot.Entries
			}
			publish(snapshot)
		}
		again = s.opts.Poll
		if checks.waits() {
			again = removalDelay / 4
		}
		return slices.Concat(s.opts.Paths, sc.links), again
	})
	return nil
}

// inLostFiles returns the IDs of the entries whose files are gone, for the brake on withdrawals to count.
func (s *Source) inLostFiles(entries []model.Entry) (ids []string) {
	for _, entry := range entries {
		if s.cache[entry.Origin] == nil {
			ids = append(ids, entry.Service.ID)
		}
	}
	return ids
}

// read returns what the files declare now.
func (s *Source) read() model.Snapshot { return s.scan(nil).snapshot() }
