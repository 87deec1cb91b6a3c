package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/internal/fleet/release"
)

// Disk is what a member keeps in its data directory: its state, and two releases, each as its archive and unpacked.
type Disk struct {
	Dir string
	// MaxBytes bounds a release once it is unpacked.
	MaxBytes int64
}

// DiskIn returns the Disk of a data directory.
func DiskIn(dataDir string, maxBytes int64) Disk {
	return Disk{Dir: filepath.Join(dataDir, "fleet", "v1"), MaxBytes: maxBytes}
}

// state is the stored form.
type state struct {
	Prefix string `json:"prefix"`
	// Serial and Fingerprint are those of the last pointer that was accepted.
	Serial      uint64 `json:"serial"`
	Fingerprint string `json:"fingerprint"`
	InForce     Ref    `json:"in_force,omitzero"`
	Before      Ref    `json:"before,omitzero"`
}

// Unpacked is a release that is ready to be loaded. It is zero for none.
type Unpacked struct{ Digest, Dir string }

func (d Disk) statePath() string { return filepath.Join(d.Dir, "state.json") }

func (d Disk) readState() (s state, _ error) {
	content, err := os.ReadFile(d.statePath())
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	if json.Unmarshal(content, &s) != nil || s.InForce != (Ref{}) && !digestPattern.MatchString(s.InForce.Digest) {
		return state{}, fmt.Errorf("%s is damaged", d.statePath())
	}
	return s, nil
}

func (d Disk) writeState(s state) error {
	content, _ := json.Marshal(s) // strings and numbers
	if err := os.MkdirAll(d.Dir, 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(d.statePath(), content, 0o600)
}

// Kept returns the release that was last in force, or none.
func (d Disk) Kept() (Unpacked, error) {
	s, err := d.readState()
	if err != nil || s.InForce == (Ref{}) {
		return Unpacked{}, err
	}
	return d.unpackKept(s.InForce.Digest)
}

// KeptArchive returns that of the release that was last in force, or nil. It writes nothing.
func (d Disk) KeptArchive() ([]byte, error) {
	s, err := d.readState()
	if err != nil || s.InForce == (Ref{}) {
		return nil, err
	}
	return d.readArchive(s.InForce.Digest)
}

func (d Disk) readArchive(digest string) ([]byte, error) {
	archive, err := os.ReadFile(d.archivePath(digest))
	if err == nil && release.Digest(archive) != digest {
		return nil, fmt.Errorf("%s is damaged", d.archivePath(digest))
	}
	return archive, err
}

func (d Disk) archivePath(digest string) string {
	return filepath.Join(d.Dir, "releases", filepath.Base(digest)+".tar.gz")
}

func (d Disk) unpackKept(digest string) (Unpacked, error) {
	archive, err := d.readArchive(digest)
	if err != nil {
		return Unpacked{}, err
	}
	unpacked := Unpacked{Digest: digest, Dir: strings.TrimSuffix(d.archivePath(digest), ".tar.gz")}
	if err := release.Unpack(archive, unpacked.Dir, d.MaxBytes); err != nil {
		return Unpacked{}, fmt.Errorf("release %s cannot be unpacked: %w", Short(digest), err)
	}
	return unpacked, nil
}

// Keep stores an archive, and unpacks it.
func (d Disk) Keep(archive []byte) (Unpacked, error) {
	digest := release.Digest(archive)
	path := d.archivePath(digest)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), atomicwriter.WriteFile(path, archive, 0o600)); err != nil {
		return Unpacked{}, fmt.Errorf("release %s cannot be stored: %w", Short(digest), err)
	}
	return d.unpackKept(digest)
}

// removeAllBut frees the space of other releases. What stays costs nothing else.
func (d Disk) removeAllBut(kept ...Ref) {
	dir := filepath.Dir(d.archivePath(""))
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		digest := strings.TrimSuffix(entry.Name(), ".tar.gz")
		if !slices.ContainsFunc(kept, func(ref Ref) bool { return ref.Digest == digest }) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}
