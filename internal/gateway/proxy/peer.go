package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
)

type peerKey struct{}

// PeerUID returns the user behind a request on a unix socket, or nil if that is not known.
func PeerUID(r *http.Request) *int {
	uid, _ := r.Context().Value(peerKey{}).(*int)
	return uid
}

func withPeer(ctx context.Context, conn net.Conn) context.Context {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return ctx
	}
	var uid *int
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { uid = peerUID(int(fd)) }) // it fails only for a closed connection
	}
	return context.WithValue(ctx, peerKey{}, uid)
}
