//go:build linux

package soak

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	pointerKey    = "registrar/v1/published/pointer"
	publisherLock = "registrar/v1/locks/publisher"
)

var fleetFaults = []fault[*fleet]{
	{"kill -9 of a member", "member", 1, func(f *fleet) func() { f.kill(pick(f, f.members...)); return func() {} }, true},
	{"kill -9 in the middle of a write", "wire", 3, onOneWire(killInFlight), true},
	{"frozen member", "member", 3, func(f *fleet) func() { return f.freeze(pick(f, f.members...)) }, false},
	{"member that starts late", "member", 10, func(f *fleet) func() { return f.keepDown(pick(f, f.members...)) }, true},
	{"stalled log", "log", 8, func(f *fleet) func() { return pick(f, f.daemons()...).output.stall() }, false},
	{"release that recurses", "publisher", 2, (*fleet).publishEndlessRules, false},
	{"lost fleet directory", "member", 1, func(f *fleet) func() { f.forget(pick(f, f.members...)); return func() {} }, true},
	{"lost data directory", "member", 1, (*fleet).loseDataDirectory, true},
	{"snapshot", "snapshot", 1, func(f *fleet) func() { f.saveSnapshot(); return func() {} }, false},
	{"restored snapshot", "snapshot", 1, (*fleet).restoreSnapshot, false},
	{"kill -9 of the publisher", "publisher", 2, (*fleet).killPublisher, false},
	{"kill -9 of a writer", "writer", 3, (*fleet).killWriter, true},
	{"frozen and deposed writer", "writer", 4, (*fleet).freezeWriter, false},
	{"leader deposed during a transaction", "session", 6, (*fleet).deposeInFlight, false},
	{"agent restart", "agent", 2, (*fleet).restartAgent, false},
	{"loss of the leader", "servers", 4, func(f *fleet) func() { return f.stopServers(1) }, false},
	{"loss of the quorum", "servers", 2, func(f *fleet) func() { return f.stopServers(2) }, false},
	{"delays", "delays", 4, onOneWire(delays), false},
	{"resets", "wire", 4, onOneWire(resets), false},
	{"applied 500s", "wire", 4, onOneWire(halfApplies), false},
	{"pointer without the fleet's signature", "pointer", 4, (*fleet).unsignPointer, false},
	{"replayed pointer", "pointer", 3, func(f *fleet) func() { return f.replace(pointerKey, f.oldPointer) }, false},
	{"damaged pointer", "pointer", 3, func(f *fleet) func() { return f.replace(pointerKey, f.oldPointer[:f.random.IntN(len(f.oldPointer))]) }, false},
	{"another archive under a signed digest", "pointer", 5, (*fleet).swapArchive, true},
}

// onOneWire prefers the members, whose claims have most to lose.
func onOneWire(fault wireFault) func(*fleet) func() {
	return func(f *fleet) func() {
		n := pick(f, append(f.daemons(), append(f.members, f.publisher)...)...)
		f.note("on the wire of %s", n.name)
		f.locked(func() { n.wire = fault })
		return func() { f.locked(func() { n.wire = faithful }) }
	}
}

func (f *fleet) freeze(n *node) func() {
	d := f.running(n)
	if d == nil {
		return nil
	}
	_ = d.Process.Signal(syscall.SIGSTOP) // another fault may kill it at any time
	return func() { _ = d.Process.Signal(syscall.SIGCONT) }
}

// keepDown also fails the member's check, as the end of its TTL would, so that roll-outs go on without it.
func (f *fleet) keepDown(m *node) func() {
	f.note("%s is kept down", m.name)
	f.kill(m)
	m.isKeptDown = true
	_ = f.root(m).Agent().FailTTL("registrar:default", "") // or else a publisher waits for it
	return func() { m.isKeptDown = false }
}

func (f *fleet) publishEndlessRules() func() {
	if f.running(f.publisher) != nil {
		return nil
	}
	f.startPublisher("apply", f.nextRelease(endlessRules), "--stages=100", "--watch=0s", "--timeout=1s", "--skip-silent")
	return func() {}
}

// forget takes from a member its releases, its last serial and its notes of claims.
func (f *fleet) forget(m *node) {
	f.note("%s loses its fleet directory", m.name)
	f.kill(m)
	testenv.Must(f, os.RemoveAll(f.path(m.name+"/data/fleet")))
}

// holder returns the session that has a lock, or "".
func (f *fleet) holder(via *node, lock string) (string, error) {
	pair, _, err := f.root(via).KV().Get(lock, &api.QueryOptions{RequireConsistent: true})
	if pair == nil {
		return "", err
	}
	return pair.Session, nil
}

// endSession does at once what Consul does 10 to 20 s after the last renewal, if the servers answer.
func (f *fleet) endSession(via *node, lock string) {
	if session, _ := f.holder(via, lock); session != "" {
		_, _ = f.root(via).Session().Destroy(session, nil)
	}
}

// endNotices does the same for what the dead processes of a writer have told the others.
func (f *fleet) endNotices(w *node) {
	notices, _, _ := f.root(w).KV().List(writersLock+"/processes/", nil)
	for _, notice := range notices {
		var isIts bool
		f.locked(func() { isIts = w.sessions[notice.Session] })
		if isIts {
			_, _ = f.root(w).Session().Destroy(notice.Session, nil)
		}
	}
}

func (f *fleet) killPublisher() func() {
	if f.running(f.publisher) == nil {
		return nil
	}
	f.kill(f.publisher)
	return func() { f.endSession(f.publisher, publisherLock) }
}

func (f *fleet) killWriter() func() {
	w := pick(f, f.writers...)
	f.kill(w)
	return func() { f.endSession(w, writersLock) }
}

func (f *fleet) freezeWriter() func() {
	w := pick(f, f.writers...)
	f.editExternal()
	thaw := f.freeze(w)
	f.endSession(w, writersLock)
	return thaw
}

// deposeInFlight has no cure, so that it waits for a transaction however long that takes.
func (f *fleet) deposeInFlight() func() {
	f.locked(func() { f.deposes = true })
	f.editExternal()
	return func() {}
}

// replace overwrites a key. The cure puts it back, unless a publisher has written it since or the servers are away.
func (f *fleet) replace(key string, value []byte) func() {
	kv := f.root(f.publisher).KV()
	before, _, _ := kv.Get(key, nil)
	if before == nil {
		return nil
	}
	isDone, result, _, _ := kv.Txn(api.KVTxnOps{{Verb: api.KVCAS, Key: key, Value: value, Index: before.ModifyIndex}}, nil)
	if !isDone {
		return nil
	}
	return func() {
		_, _, _ = kv.CAS(&api.KVPair{Key: key, Value: before.Value, ModifyIndex: result.Results[0].ModifyIndex}, nil)
	}
}

func firstPiece(digest string) string { return "registrar/v1/releases/" + digest + "/0000" }

// unsignPointer points to the unsigned release, with no signature, another key's, or that of an earlier pointer.
func (f *fleet) unsignPointer() func() {
	digest := release.Digest(f.unsigned)
	payload := fmt.Appendf(nil, `{"kind":"pointer","prefix":"registrar","serial":%d,"release":{"digest":%q,"size":%d}}`, time.Now().UnixMilli(), digest, len(f.unsigned))
	var old struct{ Signature []byte }
	testenv.Must(f, json.Unmarshal(f.oldPointer, &old))
	signature := pick(f, nil, ed25519.Sign(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), payload), old.Signature)
	pointer, err := json.Marshal(map[string]any{"format": 1, "payload": json.RawMessage(payload), "signature": signature})
	testenv.Must(f, err)
	if _, err := f.root(f.publisher).KV().Put(&api.KVPair{Key: firstPiece(digest), Value: f.unsigned}, nil); err != nil {
		return nil
	}
	return f.replace(pointerKey, pointer)
}

// swapArchive stores the unsigned release as the one in force, and has a member fetch that.
func (f *fleet) swapArchive() func() {
	m := pick(f, f.members...)
	var pointer struct {
		Payload struct{ Release struct{ Digest string } }
	}
	pair, _, _ := f.root(f.publisher).KV().Get(pointerKey, nil)
	if pair == nil || json.Unmarshal(pair.Value, &pointer) != nil {
		return nil
	}
	heal := f.replace(firstPiece(pointer.Payload.Release.Digest), f.unsigned)
	if heal != nil {
		f.forget(m)
	}
	return heal
}
