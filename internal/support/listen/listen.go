// Package listen opens the ports and sockets of registrar's servers.
package listen

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/credential"
)

// SocketScheme starts the address of a unix socket.
const SocketScheme = "unix://"

// Settings are what the blocks of all listeners have.
type Settings struct {
	// Address is host:port or unix://path.
	Address    string
	SocketMode uint32
	credential.ServerFiles
}

// Listener is an open port or socket.
type Listener struct {
	net.Listener
	// Certificates are those that each handshake uses.
	Certificates *credential.TLS
	// Outlives is set if a service manager keeps the socket open when the listener is closed.
	Outlives bool
}

// Listen opens the listener of a block, on the inherited socket with its address if there is one.
func (s Settings) Listen(block string, inherited *Inherited) (l Listener, err error) {
	if l.Certificates, err = credential.OpenServerTLS(block, s.ServerFiles); err != nil {
		return Listener{}, err
	}
	l.Listener = inherited.takeStream(s.Address)
	l.Outlives = l.Listener != nil
	if !l.Outlives {
		if l.Listener, err = s.open(); err != nil {
			return Listener{}, inherited.explain(err)
		}
	}
	if certificates := l.Certificates; certificates.Get() != nil {
		l.Listener = tls.NewListener(l.Listener, &tls.Config{
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return certificates.Get(), nil },
		})
	}
	return l, nil
}

func (s Settings) open() (net.Listener, error) {
	if socket, ok := strings.CutPrefix(s.Address, SocketScheme); ok {
		return onSocket(socket, fs.FileMode(cmp.Or(s.SocketMode, 0o660)))
	}
	return net.Listen("tcp", s.Address)
}

func onSocket(path string, mode fs.FileMode) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		if conn, err := net.Dial("unix", path); err == nil {
			return nil, errors.Join(fmt.Errorf("%s is in use", path), conn.Close())
		}
		_ = os.Remove(path) // left by a process that was killed
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// IsLocal reports whether only this host can reach an address.
func IsLocal(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.HasPrefix(address, SocketScheme) || host == "localhost" || net.ParseIP(host).IsLoopback()
}
