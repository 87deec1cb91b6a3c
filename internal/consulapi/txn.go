package consulapi

import (
	"context"
	"slices"
)

// MaxOps is the most operations that every version of Consul takes in one transaction.
const MaxOps = 64

// Failure is why one operation has failed a transaction.
type Failure struct {
	// OpIndex is the place of the operation among those that were sent.
	OpIndex int
	What    string
}

// Transact makes one transaction of any kind of operations. With failures, none of it was made.
// how counts only if every operation is a read.
func Transact[Result, Op any](ctx context.Context, c Client, how Consistency, ops []Op) ([]Result, []Failure, error) {
	var answer struct {
		Results []Result
		Errors  []Failure
	}
	if err := c.Put(ctx, "txn", how.addTo(nil), ops, &answer); err != nil {
		return nil, nil, err
	}
	if slices.ContainsFunc(answer.Errors, func(f Failure) bool { return f.OpIndex < 0 || f.OpIndex >= len(ops) }) {
		return nil, nil, ErrUnlikeConsul
	}
	return answer.Results, answer.Errors, nil
}
