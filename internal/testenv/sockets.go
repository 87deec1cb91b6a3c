package testenv

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
)

// Sockets are held open for the length of a test, as a service manager holds those of a service.
type Sockets struct{ files []*os.File }

// Hold opens a socket of the network tcp, udp or unix, and returns its address.
func (s *Sockets) Hold(t testing.TB, network, address string) string {
	t.Helper()
	if network == "udp" {
		packets, err := net.ListenPacket(network, address)
		Must(t, err)
		s.keep(t, packets.(socket))
		return packets.LocalAddr().String()
	}
	stream, err := net.Listen(network, address)
	Must(t, err)
	s.keep(t, stream.(socket))
	return stream.Addr().String()
}

type socket interface {
	File() (*os.File, error)
	Close() error
}

func (s *Sockets) keep(t testing.TB, open socket) {
	file, err := open.File()
	Must(t, err)
	s.files = append(s.files, file)
	t.Cleanup(func() { _, _ = file.Close(), open.Close() })
}

// Start is [Start] for a command that gets the sockets by systemd's protocol.
func (s *Sockets) Start(t testing.TB, dir string, env []string, command ...string) *Process {
	t.Helper()
	script := fmt.Sprintf(`export LISTEN_FDS=%d LISTEN_PID=$$; exec "$@"`, len(s.files))
	cmd := exec.Command("sh", append([]string{"-c", script, "sh"}, command...)...)
	cmd.Dir, cmd.ExtraFiles = dir, s.files
	return StartCommand(t, cmd, env)
}
