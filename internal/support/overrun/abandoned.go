package overrun

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// limit is how many abandoned calls stop further calls to the same code.
const limit = 4

// Code identifies what is called. Calls to other code are never refused on its account.
type Code struct{ Name, Digest string }

type abandonedCall struct {
	code  Code
	input string
}

var (
	mu sync.Mutex
	// abandoned are the calls that nobody waits for, and that still run. They use the CPU and
	// memory of the whole process, so they are not counted by a caller that a reload replaces.
	abandoned []*abandonedCall
)

func refusal(code Code, input func() string) error {
	running := inputsOf(code)
	switch {
	case len(running) >= limit:
		return fmt.Errorf("it is not called while %d earlier calls run on past their timeout; fix it, and restart to end them", len(running))
	case len(running) > 0 && slices.Contains(running, input()):
		return errors.New("it is not called while an earlier call on the same input runs on past its timeout; fix it, and restart to end that call")
	}
	return nil
}

// inputsOf returns the input of each abandoned call to code.
func inputsOf(code Code) (inputs []string) {
	mu.Lock()
	defer mu.Unlock()
	for _, call := range abandoned {
		if call.code == code {
			inputs = append(inputs, call.input)
		}
	}
	return inputs
}

// abandon counts a call until it is done.
func abandon(call *abandonedCall, done <-chan struct{}) {
	mu.Lock()
	defer mu.Unlock()
	abandoned = append(abandoned, call)
	go func() {
		<-done
		mu.Lock()
		defer mu.Unlock()
		abandoned = slices.DeleteFunc(abandoned, func(other *abandonedCall) bool { return other == call })
	}()
}
