package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/hookset"
)

// publishFlags are those of the commands that write to a fleet.
type publishFlags struct {
	signingKey, url string
	timeout         time.Duration
	yes             bool
	rollout         fleet.Rollout
}

func (f *publishFlags) addPublisher(set *pflag.FlagSet) {
	set.StringVar(&f.signingKey, "signing-key", "", "`file` with the private key, in PEM form, whose public key the members have")
	set.DurationVar(&f.timeout, "timeout", 30*time.Second, "how long members may take to answer")
}

func (f *publishFlags) addRelease(set *pflag.FlagSet) {
	f.addPublisher(set)
	set.StringVar(&f.url, "url", "", "https:// `URL` that serves what \"fleet pack\" has written, so that KV holds only the address")
	set.BoolVar(&f.rollout.SkipSilent, "skip-silent", false, "go on without members that do not answer")
}

func (f *publishFlags) addYes(set *pflag.FlagSet) { set.BoolVar(&f.yes, "yes", false, "do not ask") }

// progress is where a command tells of its steps: beside its result, unless that is JSON.
func (a *app) progress() io.Writer {
	if a.flags.format == "json" {
		return a.stderr
	}
	return a.stdout
}

func (a *app) say(style report.Style, format string, args ...any) {
	p := report.NewPrinter(a.progress())
	p.Line(style, format, args...)
	_ = p.Flush() // the work goes on unwatched
}

func (a *app) publisher(link *fleetLink, f publishFlags) (_ *fleet.Publisher, err error) {
	host, _ := os.Hostname()
	p := &fleet.Publisher{
		Fleet: link.Fleet, Trust: link.trust, Name: fmt.Sprintf("process %d on %s", os.Getpid(), host), Timeout: f.timeout,
		Progress: func(format string, args ...any) { a.say(report.Plain, format, args...) },
	}
	switch {
	case f.timeout <= 0:
		return nil, errors.New("--timeout must be above zero")
	case f.signingKey == "" && len(link.trust) > 0:
		return nil, errors.New("the members take only what is signed; give --signing-key")
	case f.signingKey == "":
		return p, nil
	}
	if p.Signer, err = fleet.ReadSigner(f.signingKey); err != nil {
		return nil, fmt.Errorf("--signing-key: %w", err)
	}
	if link.config.Fleet == nil { // lest it build on a pointer that someone else has written
		p.Trust = fleet.Trust{p.Signer.Public()}
	} else if len(link.trust) > 0 && !link.trust.Includes(p.Signer) {
		return nil, fmt.Errorf("--signing-key: %s lacks the public key of %s, so the members would refuse it", link.PublicKeyFile, f.signingKey)
	}
	return p, nil
}

// publication is one release on its way to a fleet, under the publisher's lock.
type publication struct {
	*fleet.Publisher
	packedRelease
	link    *fleetLink
	dir     string
	current fleet.Current
	timeout time.Duration
}

func (a *app) publish(ctx context.Context, link *fleetLink, f publishFlags, dir string, work func(context.Context, *publication) error) (err error) {
	p := &publication{link: link, dir: releaseFolder(dir), timeout: f.timeout}
	if p.Publisher, err = a.publisher(link, f); err != nil {
		return err
	}
	if p.packedRelease, err = a.pack(ctx, link.config, dir); err != nil {
		return err
	}
	defer func() { p.hooks.Close() }() // work may pack it again
	if p.ref.URL = f.url; f.url != "" {
		if u, err := url.Parse(f.url); err != nil || u.Scheme != "https" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
			return errors.New("--url must be https:// with no password or query, since it is stored in KV; members send the token of their bundles block")
		}
		if _, err := p.Fetch(ctx, p.ref, hookset.Download(link.config.Hooks)); err != nil {
			return fmt.Errorf("--url must serve what `registrar fleet pack` writes for %s: %w", dir, err)
		}
	}
	return p.Exclusively(ctx, func(ctx context.Context) (err error) {
		if p.current, err = p.Current(ctx, p.Trust); err != nil {
			return err
		} else if len(p.current.Members) == 0 {
			return link.noMembers()
		} else if p.current.Doubt != nil {
			a.say(report.Yellow, "warning: %s", p.current.Doubt)
		}
		return work(ctx, p)
	})
}

// isServed reports whether a new member could fetch the release. publish has tried its URL.
func (p *publication) isServed(ctx context.Context) bool {
	if p.ref.URL != "" {
		return true
	}
	_, err := p.Fetch(ctx, p.ref, nil)
	return err == nil
}

// hasSigned reports whether the pointer is by this publisher's key, and so stays valid when the members drop their other keys.
func (p *publication) hasSigned(ctx context.Context) bool {
	if p.Signer == nil {
		return true
	}
	current, err := p.Current(ctx, fleet.Trust{p.Signer.Public()})
	return err == nil && current.Doubt == nil
}

func (a *app) fleetRollbackCommand() *cobra.Command {
	var f publishFlags
	var isFurther bool
	cmd := &cobra.Command{
		Use: "rollback", Short: "Go back to the release before, also in the middle of a roll-out", Args: cobra.NoArgs,
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, _ []string) error {
			p, err := a.publisher(link, f)
			if err != nil {
				return err
			}
			current, err := p.Current(ctx, p.Trust)
			if err != nil {
				return err
			} else if err := current.CanRollBack(); err != nil {
				return err
			}
			undone := current.Pointer
			if current.IsRollingBack() && !isFurther { // one who repeats the command means the same rollback
				a.say(report.Plain, "the rollback of release %s is not complete; --further goes back one more release", fleet.Short(undone.Undoes))
				return a.finishRollback(p.AwaitUndone(ctx, undone.Undoes), undone.Undoes, undone.Release.Digest)
			}
			if err := a.confirm(ctx, f.yes, "Go back from release %s to %s?", fleet.Short(undone.Release.Digest), undone.BackTo()); err != nil {
				return err
			}
			return a.finishRollback(p.Rollback(ctx, current), undone.Release.Digest, undone.Previous().Digest)
		}),
	}
	f.addPublisher(cmd.Flags())
	f.addYes(cmd.Flags())
	cmd.Flags().BoolVar(&isFurther, "further", false, "go back one more release, though the last rollback has not reached every member")
	return cmd
}

func (a *app) finishRollback(err error, undone, inForce string) error {
	if err != nil {
		return err
	} else if a.flags.format == "json" {
		return report.WriteJSON(a.stdout, map[string]string{"undone": undone, "release": inForce})
	}
	a.say(report.Bold, "release %s is rolled back", fleet.Short(undone))
	return nil
}
