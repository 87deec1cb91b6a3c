package consulapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/consulwire"
)

// ErrNoChecks says that the catalog shows no check of a service. It may have none, or the token may lack node:read.
var ErrNoChecks = errors.New("the catalog shows no check of the service")

// transactedCheck is what a transaction takes of a listed check. It refuses others, such as Interval.
var transactedCheck = []string{
	"Node", "CheckID", "Name", "Status", "Notes", "Output", "ServiceID", "ServiceName", "Type", "Definition", "Namespace", "Partition", "ModifyIndex",
}

// RetagChecks writes the catalog's checks of a service back as they are. The servers then copy the service's tags into
// them, and wake those who watch checks. The agent's own checks are not involved, so no timer restarts.
func (c Client) RetagChecks(ctx context.Context, node, serviceID string) error {
	listed, err := c.readNodeChecks(ctx, Leader, node, nil)
	if err != nil {
		return err
	}
	var checks []map[string]json.RawMessage
	if json.Unmarshal(listed, &checks) != nil {
		return ErrUnlikeConsul
	}
	checks = slices.DeleteFunc(checks, func(check map[string]json.RawMessage) bool {
		var of string
		return json.Unmarshal(check["ServiceID"], &of) != nil || !isSameName(of, serviceID)
	})
	if len(checks) == 0 {
		return ErrNoChecks
	}
	for _, check := range checks {
		if err := c.writeBack(ctx, check); err != nil {
			return fmt.Errorf("check %s: %w", check["CheckID"], err)
		}
	}
	return nil
}

// writeBack depends on the revision that was read, so that it undoes no change of status.
func (c Client) writeBack(ctx context.Context, check map[string]json.RawMessage) error {
	var definition consulwire.Object
	_ = json.Unmarshal(check["Definition"], &definition) // an agent's check has none
	maps.DeleteFunc(definition, func(_ string, value any) bool { return value == nil || value == "" || value == false || value == "0s" })
	if lost := consulwire.LostInTransaction(definition); len(lost) > 0 {
		return fmt.Errorf("a transaction would drop its %s", lost[0])
	}
	maps.DeleteFunc(check, func(name string, _ json.RawMessage) bool { return !slices.Contains(transactedCheck, name) })
	_, failures, err := Transact[struct{}](ctx, c, Leader, []consulwire.Object{{"Check": consulwire.Object{"Verb": "cas", "Check": check}}})
	if len(failures) > 0 && !strings.Contains(failures[0].What, "index is stale") { // or else it has been written since, and has the tags
		return errors.New(failures[0].What)
	}
	return err
}
