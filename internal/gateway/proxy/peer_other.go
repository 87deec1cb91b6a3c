//go:build !linux

package proxy

func peerUID(int) *int { return nil }

func hasHungUp(int) bool { return false }
