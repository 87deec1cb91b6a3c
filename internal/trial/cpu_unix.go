//go:build unix

package trial

import (
	"syscall"
	"time"
)

// cpuTime is what this process has used. Unlike the clock, it does not depend on how busy the host is.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
