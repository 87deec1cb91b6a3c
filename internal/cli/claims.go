package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/support/suggest"
	"github.com/policy-registrar/registrar/provider/consul"
)

func (a *app) claimsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "claims", Short: "List who holds which key", Args: cobra.NoArgs,
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, _ []string) error {
			entries, err := link.claimStorage().List(ctx)
			if err != nil {
				return err
			}
			listed := report.Claims{Listing: claims.List(entries)}
			a.status = listed.ExitStatus()
			return listed.Write(a.stdout, a.flags.format)
		}),
	}
	var hook string
	release := &cobra.Command{
		Use: "release KEY", Short: "Free a key at once, without its grace", Args: cobra.ExactArgs(1),
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, args []string) error {
			return a.releaseClaim(ctx, link.claimStorage(), hook, args[0])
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

func (a *app) releaseClaim(ctx context.Context, storage claims.Storage, hook, key string) error {
	entries, err := storage.List(ctx)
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
	freed, _ := entries[0].With(nil)
	if err := storage.Write(ctx, []claims.Entry{freed}); errors.Is(err, claims.ErrChanged) {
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
