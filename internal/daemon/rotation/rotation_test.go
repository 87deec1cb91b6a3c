package rotation_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/daemon/rotation"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestABadFileIsReportedOnceUntilItIsMended(t *testing.T) {
	path := t.TempDir() + "/token"
	testenv.WriteFile(t, path, "one")
	token, err := credential.OpenToken("admin.token_file", path)
	testenv.Must(t, err)
	var set rotation.Set
	var logged strings.Builder
	log := hclog.New(&hclog.LoggerOptions{Output: &logged})
	round := func() []string { return set.Round(t.Context(), log, func() (bool, error) { return false, nil }) }
	set.Follow([]credential.Rotator{token})
	if paths := round(); !slices.Equal(paths, []string{path}) || len(set.Status()) > 0 {
		t.Fatalf("at rest: %q, %+v", paths, set.Status())
	}

	testenv.WriteFile(t, path, "two words")
	round()
	round()
	if s := set.Status(); len(s) != 1 || s[0].Error == "" || token.Get() != "one" || strings.Count(logged.String(), "cannot take in") != 1 {
		t.Fatalf("with a bad file: %+v\n%s", s, &logged)
	}

	testenv.WriteFile(t, path, "two")
	round()
	round()
	if s := set.Status(); len(s) != 1 || s[0].Error != "" || s[0].Rotated.IsZero() || token.Get() != "two" {
		t.Fatalf("with a new token: %+v", s)
	}

	set.Follow(nil)
	if s := set.Status(); len(s) > 0 {
		t.Errorf("a file that no setting names is still shown: %+v", s)
	}
}

func TestAStopIsNoFaultOfTheCredentials(t *testing.T) {
	var set rotation.Set
	ctx, stop := context.WithCancel(t.Context())
	set.Round(ctx, hclog.NewNullLogger(), func() (bool, error) { return false, errors.New("403") })
	stop()
	set.Round(ctx, hclog.NewNullLogger(), func() (bool, error) { return false, ctx.Err() })
	if s := set.Status(); len(s) != 1 || s[0].Name != "consul credentials" || s[0].Error != "403" {
		t.Errorf("%+v", s)
	}
}
