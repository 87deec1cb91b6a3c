package listen

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
)

// Inherited are the sockets that a service manager has passed, less those that listeners have taken.
// The manager keeps them open, so clients queue there while registrar restarts. The zero value and
// nil hold none. It is not safe for concurrent use.
type Inherited struct {
	streams []net.Listener
	packets []net.PacketConn
}

// Inherit takes the sockets of LISTEN_FDS. It hides them and their variables from child processes.
func Inherit() (*Inherited, error) {
	in := &Inherited{}
	var errs []error
	for _, file := range activation.Files(true) {
		errs = append(errs, in.add(file))
	}
	_ = os.Unsetenv("LISTEN_PIDFDID") // of newer managers, which the library does not know
	return in, errors.Join(errs...)
}

// add keeps a copy of a socket, and closes file. Closing such a copy never removes a socket's file.
func (in *Inherited) add(file *os.File) error {
	defer func() { _ = file.Close() }()
	if packets, err := net.FilePacketConn(file); err == nil {
		if _, isUDP := packets.(*net.UDPConn); isUDP {
			in.packets = append(in.packets, packets)
			return nil
		}
		_ = packets.Close() // any unix socket passes for one
	}
	stream, err := net.FileListener(file)
	if err != nil {
		return fmt.Errorf("the service manager has passed %s, which is no TCP, UDP or unix socket: %w", file.Name(), err)
	}
	in.streams = append(in.streams, stream)
	return nil
}

// Stream returns the inherited TCP socket at host:port, or else opens one.
func (in *Inherited) Stream(address string) (net.Listener, error) {
	if taken := in.takeStream(address); taken != nil {
		return taken, nil
	}
	stream, err := net.Listen("tcp", address)
	return stream, in.explain(err)
}

// Packets returns the inherited UDP socket at host:port, or else opens one.
func (in *Inherited) Packets(address string) (net.PacketConn, error) {
	if in != nil {
		if i := slices.IndexFunc(in.packets, func(p net.PacketConn) bool { return isAt(p.LocalAddr(), address) }); i >= 0 {
			taken := in.packets[i]
			in.packets = slices.Delete(in.packets, i, i+1)
			return taken, nil
		}
	}
	packets, err := net.ListenPacket("udp", address)
	return packets, in.explain(err)
}

// takeStream returns nil if no socket is at the address.
func (in *Inherited) takeStream(address string) net.Listener {
	if in == nil {
		return nil
	}
	i := slices.IndexFunc(in.streams, func(l net.Listener) bool { return isAt(l.Addr(), address) })
	if i < 0 {
		return nil
	}
	taken := in.streams[i]
	in.streams = slices.Delete(in.streams, i, i+1)
	return taken
}

// explain names the likely holder of an address that is in use.
func (in *Inherited) explain(err error) error {
	if left := in.Left(); errors.Is(err, syscall.EADDRINUSE) && len(left) > 0 {
		return fmt.Errorf("%w; the service manager has passed %s, but a socket is used only for exactly the configured address", err, strings.Join(left, ", "))
	}
	return err
}

// Left describes the sockets that no listener has taken.
func (in *Inherited) Left() (sockets []string) {
	if in == nil {
		return nil
	}
	for _, stream := range in.streams {
		sockets = append(sockets, stream.Addr().Network()+" "+stream.Addr().String())
	}
	for _, packets := range in.packets {
		sockets = append(sockets, "udp "+packets.LocalAddr().String())
	}
	return sockets
}

// Close closes the sockets that no listener has taken.
func (in *Inherited) Close() {
	for _, stream := range in.streams {
		_ = stream.Close() // nothing was sent on it
	}
	for _, packets := range in.packets {
		_ = packets.Close()
	}
	*in = Inherited{}
}

// isAt reports whether a socket is bound to a configured address.
func isAt(bound net.Addr, address string) bool {
	path, isPath := strings.CutPrefix(address, SocketScheme)
	switch bound := bound.(type) {
	case *net.UnixAddr:
		return isPath && bound.Net == "unix" && isSameSocket(bound.Name, path)
	case *net.TCPAddr:
		return !isPath && isAtPort(bound.IP, bound.Port, address)
	case *net.UDPAddr:
		return !isPath && isAtPort(bound.IP, bound.Port, address)
	}
	return false
}

func isSameSocket(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// isAtPort takes all wildcards as one. A wildcard never stands for loopback, since the configured
// address decides whether a listener needs a token.
func isAtPort(ip net.IP, port int, address string) bool {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	if wanted, err := net.LookupPort("tcp", service); err != nil || wanted != port {
		return false
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return ip.IsUnspecified()
	}
	named, _ := net.DefaultResolver.LookupIPAddr(context.Background(), host) // listening then says what is wrong with it
	return slices.ContainsFunc(named, func(a net.IPAddr) bool { return a.IP.Equal(ip) })
}
