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

// Listen opens the listener of a block. Each handshake uses the certificates then in force.
func (s Settings) Listen(block string) (listener net.Listener, certificates *credential.TLS, err error) {
	if certificates, err = credential.OpenServerTLS(block, s.ServerFiles); err != nil {
		return nil, nil, err
	}
	if socket, ok := strings.CutPrefix(s.Address, SocketScheme); ok {
		listener, err = onSocket(socket, fs.FileMode(cmp.Or(s.SocketMode, 0o660)))
	} else {
		listener, err = net.Listen("tcp", s.Address)
	}
	if err != nil || certificates.Get() == nil {
		return listener, certificates, err
	}
	return tls.NewListener(listener, &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return certificates.Get(), nil },
	}), certificates, nil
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
