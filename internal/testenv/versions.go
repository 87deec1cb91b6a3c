package testenv

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

// asVariable names a version to play in front of every agent.
const asVariable = "REGISTRAR_TEST_AS"

var findConsul = sync.OnceValues(func() (program, error) {
	binary, err := FindTool("consul")
	if err != nil {
		return program{}, err
	}
	cmd := exec.Command(binary, "version")
	cmd.Env = []string{"CHECKPOINT_DISABLE=1"}
	output, err := cmd.Output()
	match := regexp.MustCompile(`Consul v(\S+)`).FindSubmatch(output)
	if match == nil {
		return program{}, fmt.Errorf("%s does not tell its version as Consul does: %q (%w)", binary, output, err)
	}
	return program{binary, string(match[1])}, nil
})

// isPlayable reports whether recent versions can be played in front of it.
func (p program) isPlayable() bool { return !p.since("1.8") }

// takesPlayedVersion reports whether the variable applies to an agent.
func (o AgentOptions) takesPlayedVersion() bool { return o.As == "" && !o.Socket && o.TLS == nil }

// consulFor skips a test whose version is neither there nor can be played, and one that the variable would only repeat.
func consulFor(t testing.TB, opts AgentOptions) program {
	t.Helper()
	Tool(t, "consul")
	consul, err := findConsul()
	Must(t, err)
	if os.Getenv(asVariable) != "" && !opts.takesPlayedVersion() {
		t.Skipf("%s changes nothing of this test's agent", asVariable)
	}
	if opts.As != "" && !consul.isPlayable() && (!consul.since(opts.As) || strings.Contains(opts.As, "+ent") && !consul.isEnterprise()) {
		t.Skipf("the test needs Consul %s, and the agent is %s", opts.As, consul.version)
	}
	return consul
}

// Since reports whether the agent is, or plays, a line such as "1.16" or a later one.
func (a *Agent) Since(line string) bool { return modern.AtLeast(a.Version, line) }

// Release is its version as three numbers.
func (a *Agent) Release() string { return regexp.MustCompile(`^[\d.]+`).FindString(a.Version) }

func (a *Agent) chooseVersion() {
	as := a.opts.As
	if a.opts.takesPlayedVersion() {
		as = os.Getenv(asVariable)
	}
	if as == "" || !a.isPlayable() {
		a.Version = a.version
	} else { // Played outlives a restart, as an agent's disk may
		var rootToken string
		if a.opts.ACLs {
			rootToken = RootToken
		}
		a.Version, a.Played = as, modern.New(as, fmt.Sprint("127.0.0.1:", a.ports[5]), rootToken)
	}
}

// play serves the played version for as long as the real agent listens, so that an outage looks as it would.
func (a *Agent) play() (stop func()) {
	if a.Played == nil {
		return func() {}
	}
	server := &http.Server{Addr: a.Address, Handler: a.Played, WriteTimeout: a.Played.WriteTimeout(), ErrorLog: log.New(io.Discard, "", 0)}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for ctx.Err() == nil {
			if probe, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", a.ports[5])); err == nil {
				_ = probe.Close()
				_ = server.ListenAndServe() // if its port is taken, it tries again
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	return func() {
		cancel()
		_ = server.Close()
		serving.Wait()
		a.Played.Close()
	}
}
