//go:build !unix

package trial

import "time"

var started = time.Now()

// cpuTime takes the process to have run all the time.
func cpuTime() time.Duration { return time.Since(started) }
