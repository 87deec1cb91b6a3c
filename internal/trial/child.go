package trial

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

const (
	childArgument = "--trial-load"
	// statusPastLimit is the exit status of a child whose standard error names the limit that it has passed.
	statusPastLimit = 3
	watchInterval   = 5 * time.Millisecond
)

// executable is what starts a child. It is empty in a program that has not called [Setup], which makes no trials.
var executable string

// Setup must be the first call in main. In a child it does not return.
func Setup() {
	if len(os.Args) == 2 && os.Args[1] == childArgument {
		serve()
		os.Exit(0)
	}
	executable, _ = os.Executable()
	if runtime.GOOS == "linux" {
		executable = "/proc/self/exe" // which is still this version after an upgrade has replaced the file
	}
}

func serve() {
	// A signal to the whole group is the parent's to act on. The child ends when its input does.
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var r request
	if gob.NewDecoder(os.Stdin).Decode(&r) != nil {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	go r.watch()

	if r.Plugin != nil {
		wasm.Rehearse(*r.Plugin)
	} else {
		policy.Rehearse(*r.Policies, r.WithTests)
	}
}

// watch ends the process at a limit. Garbage counts, since the parent would have it too.
func (r request) watch() {
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	for range time.Tick(watchInterval) {
		metrics.Read(memory)
		switch {
		case int64(memory[0].Value.Uint64()-memory[1].Value.Uint64()) > r.Memory:
			r.giveUp(fmt.Sprintf("%d MiB of memory", r.Memory>>20))
		case cpuTime() > r.CPUTime:
			r.giveUp(fmt.Sprintf("%g s of CPU time", r.CPUTime.Seconds()))
		}
	}
}

func (r request) giveUp(limit string) {
	_, _ = fmt.Fprintf(os.Stderr, "compiling takes more than %s, a limit that grows with %s", limit, r.Setting)
	os.Exit(statusPastLimit)
}
