package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/support/suggest"
	"github.com/policy-registrar/registrar/provider/consul"
)

func (a *app) claimsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "claims", Short: "List who holds which key", Args: cobra.NoArgs,
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, _ []string) error {
			entries, err := link.storedClaims(ctx)
			if err != nil {
				return err
			}
			listed := report.Claims{Listing: claims.List(entries)}
			if len(entries) == 0 && a.flags.format != "json" {
				_, _ = fmt.Fprintln(a.stderr, "Only a hook in enforce or ratchet makes claims. Outside a fleet, give the --config that `run` has.")
			}
			a.status = listed.ExitStatus()
			return listed.Write(a.stdout, a.flags.format)
		}),
	}
	var hook string
	release := &cobra.Command{
		Use: "release KEY", Short: "Free a key at once, without its grace", Args: cobra.ExactArgs(1),
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, args []string) error {
			return a.releaseClaim(ctx, link, hook, args[0])
		}),
	}
	release.Flags().StringVar(&hook, "hook", "", "the `name` of the hook, if several have the key")
	cmd.AddCommand(release)
	return cmd
}

// claimStorage is the data directory for a node that is in no fleet, and else KV.
func (l *fleetLink) claimStorage() claims.Storage {
	if l.config.Fleet == nil && l.config.DataDir != "" {
		return claims.FolderIn(l.config.DataDir)
	}
	return shared.Storage{Fleet: l.Fleet}
}

// storedClaims fails for a data directory that is not there, which would look like one without claims.
func (l *fleetLink) storedClaims(ctx context.Context) ([]claims.Entry, error) {
	storage := l.claimStorage()
	if _, isLocal := storage.(claims.Folder); isLocal {
		if _, err := os.Stat(l.config.DataDir); err != nil {
			return nil, fmt.Errorf("the claims of a node that is in no fleet are in its data_dir: %w", err)
		}
	}
	return storage.List(ctx)
}

// isRunning reports whether the catalog shows the instance of a use, on a node that has not failed.
func (l *fleetLink) isRunning(ctx context.Context, use claims.Use) bool {
	if use.HasLeft() || use.Member == claims.Local { // a node of its own knows what it has, whatever is stored
		return false
	}
	at := use.Instance()
	inNamespace := consulapi.Query("ns", at.Namespace)
	_, services, _ := l.KV.Node(ctx, consulapi.Consistent, at.Node, inNamespace) // a token for KV alone may free any key
	checks, _ := l.KV.NodeChecks(ctx, consulapi.Consistent, at.Node, nil)
	return slices.ContainsFunc(services, func(s model.Service) bool { return at.With(s.ID) == at }) &&
		!slices.ContainsFunc(checks, func(c consulwire.CatalogCheck) bool { return c.ID == "serfHealth" && c.Status == model.Critical })
}

// fleetClaims returns a table with the fleet's claims, for a command that acts for a node.
func (l *fleetLink) fleetClaims(ctx context.Context, node string) (*claims.Table, error) {
	table, err := claims.Load(ctx, shared.Storage{Fleet: l.Fleet}, fleet.Name(node, l.config.Services.Owner))
	if err != nil {
		return nil, fmt.Errorf("the fleet's claims cannot be read: %w", err)
	}
	return table, nil
}

// nodeClaims returns a table with what a command for the agent's node cannot see there, or nil if nothing is stored.
func nodeClaims(ctx context.Context, c config.Config, agent *consul.Provider) (*claims.Table, error) {
	if c.Fleet == nil && c.DataDir == "" {
		return nil, nil
	} else if c.Fleet == nil {
		table, _ := claims.Load(ctx, claims.FolderIn(c.DataDir), claims.Local) // only the daemon's user may read it
		return table, nil
	}
	link, err := linkToFleet(c, agent)
	if err != nil {
		return nil, err
	}
	env, err := agent.Environment(ctx)
	if err != nil {
		return nil, err
	}
	return link.fleetClaims(ctx, env.Node.Name)
}

func (a *app) releaseClaim(ctx context.Context, link *fleetLink, hook, key string) error {
	entries, err := link.storedClaims(ctx)
	if err != nil {
		return err
	}
	var keys, hooks []string
	entries = slices.DeleteFunc(entries, func(e claims.Entry) bool {
		keys = append(keys, e.Key.Key)
		return e.Key.Key != key || hook != "" && e.Hook != hook
	})
	for _, e := range entries {
		hooks = append(hooks, e.Hook)
	}
	switch {
	case len(entries) == 0 && slices.Contains(keys, key):
		return fmt.Errorf("the hook %q has no key %q; see `registrar claims`", hook, key)
	case len(entries) == 0:
		return fmt.Errorf("nobody holds %q%s", key, keyHint(key, keys))
	case len(entries) > 1:
		return fmt.Errorf("several hooks have the key %q; give --hook with one of %s", key, strings.Join(hooks, ", "))
	}
	var running, ended []claims.Use
	for _, use := range entries[0].Uses {
		if link.isRunning(ctx, use) {
			running = append(running, use)
		} else {
			ended = append(ended, use)
		}
	}
	if len(running) > 0 && len(ended) == 0 {
		at := running[0].Instance()
		return fmt.Errorf("%q is in use: %s on %s is registered with it for %q; deregister that first", key, at.ID, at.Node, running[0].Holder)
	}
	freed, _ := entries[0].With(running)
	entries[0].Uses = ended
	if err := link.claimStorage().Write(ctx, []claims.Entry{freed}); errors.Is(err, claims.ErrChanged) {
		return errors.New("the key has just changed, so it was not freed; look at it again")
	} else if err != nil {
		return err
	}
	return report.Claims{Listing: claims.List(entries)}.WriteFreed(a.stdout, a.flags.format)
}

// keyHint also finds "host example.com" for "example.com".
func keyHint(key string, keys []string) string {
	if i := slices.IndexFunc(keys, func(other string) bool { return strings.HasSuffix(other, " "+key) }); i >= 0 {
		return fmt.Sprintf("; did you mean %q?", keys[i])
	}
	return suggest.Hint(key, keys)
}
