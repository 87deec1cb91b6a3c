package proxy

import "golang.org/x/sys/unix"

func peerUID(socket int) *int {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil
	}
	return new(int(peer.Uid))
}
