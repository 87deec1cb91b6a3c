package testenv

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
)

// A port that the kernel picks can go to any connection before a program binds it, or while that restarts.
// So each test process takes a block of ports from below the kernel's range, and hands them out in turn.
const (
	firstPort, lastPort = 10000, 32000
	portsPerBlock       = 500
	// sidecarPorts is the block in which Consul numbers sidecars, and probes them.
	sidecarPorts = 21000
)

// block is this process's. Others know that by the listener on its first port, which is never closed.
var block struct {
	sync.Mutex
	claim       net.Listener
	first, turn int
}

// FreeAddress returns a port on loopback on which nothing listens.
func FreeAddress(t testing.TB) string {
	ports, err := freePorts(1)
	Must(t, err)
	return loopback(ports[0])
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func freePorts(n int) (ports []int, _ error) {
	block.Lock()
	defer block.Unlock()
	if err := claimBlock(); err != nil {
		return nil, err
	}
	for range portsPerBlock {
		block.turn++
		port := block.first + block.turn%portsPerBlock
		if !isFree(port) {
			continue
		}
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("fewer than %d of the %d ports from %d are free", n, portsPerBlock, block.first)
}

func claimBlock() error {
	if block.claim != nil {
		return nil
	}
	for first := firstPort; first < lastPort; first += portsPerBlock {
		if first == sidecarPorts {
			continue
		}
		if claim, err := net.Listen("tcp", loopback(first)); err == nil {
			block.claim, block.first = claim, first
			return nil
		}
	}
	return errors.New("every block of ports is taken by other tests")
}

// isFree tries UDP too, which gossip and DNS use.
func isFree(port int) bool {
	stream, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return false
	}
	defer func() { _ = stream.Close() }()
	packets, err := net.ListenPacket("udp", loopback(port))
	return err == nil && packets.Close() == nil
}
