package proxy

import "golang.org/x/sys/unix"

func peerUID(socket int) *int {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil
	}
	return new(int(peer.Uid))
}

func hasHungUp(socket int) bool {
	asked := []unix.PollFd{{Fd: int32(socket), Events: unix.POLLRDHUP}}
	_, err := unix.Poll(asked, 0)
	return err == nil && asked[0].Revents&unix.POLLRDHUP != 0
}
