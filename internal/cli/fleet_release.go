package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/provider/consul"
)

// packedRelease is a release that is ready to be published. The caller must close its hooks.
type packedRelease struct {
	ref     fleet.Ref
	archive []byte
	hooks   *hookset.Release
}

// releaseFolder takes the folder or its configuration.
func releaseFolder(path string) string {
	if filepath.Base(path) == release.ConfigFile {
		return filepath.Dir(path)
	}
	return path
}

// checkArchivePath refuses a file that would replace a part of the release, or become one: an archive under a policy path is a bundle.
func checkArchivePath(c config.Config, dir, file string) error {
	settings := filepath.Join(releaseFolder(dir), release.ConfigFile)
	h, err := c.Hooks.LoadRelease(settings)
	if err != nil {
		return err
	}
	parts := append([]string{settings, h.BaselinePath}, h.PolicyPaths...)
	parts = slices.AppendSeq(parts, maps.Values(h.ParamsFiles))
	for _, plugin := range h.Plugins {
		parts = append(parts, plugin.Path)
	}
	target, err := filepath.Abs(file)
	for _, part := range parts {
		absolute, _ := filepath.Abs(part) // it fails only if the target's does
		if below, err := filepath.Rel(absolute, target); err == nil && filepath.IsLocal(below) {
			return fmt.Errorf("%s would be a part of the release itself, which reads %s; write it elsewhere", file, part)
		}
	}
	return err
}

// pack compiles a folder, packs the files that this has read, and compiles the archive as a member will.
func (a *app) pack(ctx context.Context, c config.Config, dir string) (p packedRelease, _ error) {
	dir = releaseFolder(dir)
	if _, err := os.Stat(filepath.Join(dir, release.ConfigFile)); err != nil {
		return p, fmt.Errorf("a release is a folder with a %s: %w", release.ConfigFile, err)
	}
	source, err := hookset.LoadRelease(ctx, c, dir, a.log)
	if err != nil {
		return p, err
	}
	defer source.Close()
	a.warn(source.Warnings)
	if p.archive, err = release.Pack(dir, source.Files); err != nil {
		return p, err
	}
	p.ref = fleet.Ref{Digest: release.Digest(p.archive), Size: len(p.archive)}
	if p.hooks, err = a.loadArchive(ctx, c, p.archive); err != nil {
		return p, fmt.Errorf("the release does not load once it is packed: %w", err)
	}
	return p, nil
}

func (a *app) loadArchive(ctx context.Context, c config.Config, archive []byte) (*hookset.Release, error) {
	dir, err := os.MkdirTemp("", "registrar-release")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := release.Unpack(archive, dir, hookset.UnpackedSize(c.Hooks)); err != nil {
		return nil, err
	}
	c.Hooks.WasAccepted = true // when it was packed
	loaded, err := hookset.LoadRelease(ctx, c, dir, a.log)
	return loaded, hookset.Relative(err, dir)
}

// loadNodeHooks is loadHooks for a command that acts for a node: a fleet block adds the release that is in force there.
func (a *app) loadNodeHooks(ctx context.Context, c config.Config, agent *consul.Provider) (*hookset.Set, error) {
	if c.Fleet == nil {
		return a.loadHooks(ctx, c, nil)
	}
	link, err := linkToFleet(c, agent)
	if err != nil {
		return nil, err
	}
	return a.loadFleetHooks(ctx, link, link.keptArchive())
}

// loadFleetHooks is loadHooks with the release in an archive, or if that is nil with the published one.
func (a *app) loadFleetHooks(ctx context.Context, link *fleetLink, archive []byte) (_ *hookset.Set, err error) {
	if archive == nil {
		archive, err = link.publishedArchive(ctx)
	}
	var loaded *hookset.Release
	if archive != nil {
		loaded, err = a.loadArchive(ctx, link.config, archive)
	}
	if err != nil {
		return nil, fmt.Errorf("the fleet's release: %w", err)
	}
	defer loaded.Close()
	return a.loadHooks(ctx, link.config, loaded)
}

// keptArchive is that of the member that has the data directory, or nil.
func (l *fleetLink) keptArchive() []byte {
	if l.config.DataDir == "" {
		return nil
	}
	archive, _ := fleet.DiskIn(l.config.DataDir, 0).KeptArchive() // KV is asked instead
	return archive
}

// publishedArchive is the pointer's, also while that has reached only some members.
// It is nil for an optional fleet that has none.
func (l *fleetLink) publishedArchive(ctx context.Context) ([]byte, error) {
	current, err := l.Published(ctx, l.trust)
	switch {
	case err != nil:
		return nil, err
	case current.Doubt != nil:
		return nil, current.Doubt
	case current.Pointer.Release == fleet.Ref{} && l.Optional:
		return nil, nil
	case current.Pointer.Release == fleet.Ref{}:
		return nil, errors.New("none is in force; publish one with `registrar fleet apply`")
	}
	return l.Fetch(ctx, current.Pointer.Release, hookset.Download(l.config.Hooks))
}
