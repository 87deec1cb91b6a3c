package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/support/suggest"
)

func (a *app) claimsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "claims", Short: "List who holds which key in the fleet", Args: cobra.NoArgs,
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, _ []string) error {
			entries, err := shared.List(ctx, link.Fleet)
			if err != nil {
				return err
			}
			claims := report.ClaimsOf(entries)
			a.status = claims.ExitStatus()
			return claims.Write(a.stdout, a.flags.format)
		}),
	}
	var hook string
	release := &cobra.Command{
		Use: "release KEY", Short: "Free a key whose holder cannot", Args: cobra.ExactArgs(1),
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, args []string) error {
			return a.releaseClaim(ctx, link, hook, args[0])
		}),
	}
	release.Flags().StringVar(&hook, "hook", "", "the `name` of the hook, if several have the key")
	cmd.AddCommand(release)
	return cmd
}

func (a *app) releaseClaim(ctx context.Context, link *fleetLink, hook, key string) error {
	entries, err := shared.List(ctx, link.Fleet)
	if err != nil {
		return err
	}
	var keys, hooks []string
	entries = slices.DeleteFunc(entries, func(e shared.Entry) bool {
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
	if _, err := link.KV.Do(ctx, entries[0].Replace(link.Fleet, nil)); errors.Is(err, consulapi.ErrConflict) {
		return errors.New("the key has just changed, so it was not freed; look at it again")
	} else if err != nil {
		return err
	}
	return report.ClaimsOf(entries).WriteFreed(a.stdout, a.flags.format)
}

// keyHint also finds "host example.com" for "example.com".
func keyHint(key string, keys []string) string {
	if i := slices.IndexFunc(keys, func(other string) bool { return strings.HasSuffix(other, " "+key) }); i >= 0 {
		return fmt.Sprintf("; did you mean %q?", keys[i])
	}
	return suggest.Hint(key, keys)
}
