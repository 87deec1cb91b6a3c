package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"syscall"
)

type peerKey struct{}

// PeerUID returns the user behind a request on a unix socket, or nil if that is not known.
func PeerUID(r *http.Request) *int {
	uid, _ := r.Context().Value(peerKey{}).(*int)
	return uid
}

func withPeer(ctx context.Context, conn net.Conn) context.Context {
	if conn.LocalAddr().Network() != "unix" {
		return ctx
	}
	return context.WithValue(ctx, peerKey{}, askSocket(conn, peerUID))
}

// askSocket returns the zero value for a connection that has no socket, or is closed.
func askSocket[T any](conn net.Conn, ask func(socket int) T) (answer T) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { answer = ask(int(fd)) })
		}
	}
	return answer
}
