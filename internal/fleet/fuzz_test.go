package fleet

import (
	"crypto/ed25519"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var someRef = Ref{Digest: strings.Repeat("a", 64), Size: 1}

func FuzzPointer(f *testing.F) {
	fleet, key := Fleet{Settings: Settings{Prefix: "p"}}, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	signed := Pointer{Kind: kindPointer, Prefix: "p", Serial: 2, Release: someRef, Before: []Ref{someRef}, Stage: &Stage{Rollout: 1, Percent: 1, First: []string{"n"}, Through: "8"}}
	sealed, err := signed.seal(key)
	testenv.Must(f, err)
	f.Add(sealed)
	f.Add([]byte(`{"format": 1, "payload": {"kind": "pointer", "prefix": "p", "undoes": "a"}}`))
	f.Fuzz(func(t *testing.T, stored []byte) {
		if p, err := fleet.open(stored, kindPointer, Trust{key.Public()}); err == nil && !reflect.DeepEqual(p, signed) {
			t.Errorf("%+v was never signed", p)
		}
		p, _ := fleet.open(stored, kindPointer, nil)
		if ref := p.For("member"); ref != (Ref{}) && (!digestPattern.MatchString(ref.Digest) || ref.Size <= 0) {
			t.Errorf("a member would fetch %+v", ref)
		}
	})
}

func FuzzReport(f *testing.F) {
	const limit = 4 << 10
	f.Add([]byte(`{"format": 1, "serial": 2, "error": "e", "denied": 1, "healthy": [{"service": "web", "id": "web"}],
		"findings": [{"hook": "h", "kind": "denied", "service": "web", "message": "m", "instances": [{"id": "web"}]}]}`))
	f.Add([]byte(`{"format": 1, "error": "` + strings.Repeat("<", maxText) + `"}`))
	f.Fuzz(func(t *testing.T, stored []byte) {
		r, err := decodeReport(consulapi.Entry{Value: stored}, nil)
		if err != nil {
			return
		}
		member := Listed{Node: "n"}
		plan := gather(Current{Members: []Listed{member}}, someRef, func(Listed) (Report, bool) { return r, true })
		if r.Error != "" && (!plan.Fails() || harmIn(member, r, Report{}) == "") {
			t.Errorf("the error %q stops nothing", r.Error)
		}
		r.Release = someRef.Digest
		encoded, where, pieces := r.encode(limit)
		all := map[string]consulapi.Entry{}
		for n, piece := range pieces {
			all[pieceOfReport("", where.Digest, n)] = consulapi.Entry{Value: piece}
		}
		again, err := decodeReport(consulapi.Entry{Value: encoded}, all)
		if err != nil || len(encoded) > limit || again.Error == "" && (again.Denied != r.Denied || len(again.Healthy) != len(r.Healthy)) {
			t.Errorf("it is written again in %d bytes, as %s: %v", len(encoded), encoded, err)
		}
	})
}

func FuzzState(f *testing.F) {
	seed, err := json.Marshal(state{Prefix: "p", Serial: 1, InForce: someRef, Before: someRef})
	testenv.Must(f, err)
	f.Add(seed)
	disk := Disk{Dir: f.TempDir()}
	f.Fuzz(func(t *testing.T, content []byte) {
		testenv.Must(t, os.WriteFile(disk.statePath(), content, 0o600))
		if s, err := disk.readState(); err != nil && s != (state{}) || s.InForce != (Ref{}) && !digestPattern.MatchString(s.InForce.Digest) {
			t.Errorf("a member would start with %+v: %v", s, err)
		}
	})
}

func FuzzRefusals(f *testing.F) {
	const limit = 4 << 10
	fleet := Fleet{Settings: Settings{Prefix: "p"}}
	f.Add([]byte(`{"format": 1, "node": "N", "owner": "o", "omitted": {"services": 1},
		"services": [{"id": "web", "name": "web", "state": "denied", "since": "2026-01-02T03:04:05Z", "reason": "no"}]}`))
	f.Add([]byte(`{"format": 1, "node": "n", "owner": "o", "services": [{"reason": "` + strings.Repeat("<", limit) + `"}]}`))
	f.Add([]byte(`{"format": 1, "node": "other", "owner": "o", "services": [{}]}`))
	f.Add([]byte(`{"format": 2, "services": 1}`))
	f.Fuzz(func(t *testing.T, stored []byte) {
		list := fleet.decodeRefusals(consulapi.Entry{Key: fleet.RefusalsKey("n/o"), Value: stored})
		if list.Member() != "n/o" || list.Unreadable != "" && len(list.Services) > 0 {
			t.Fatalf("it is read as %+v", list)
		}
		next := list.next(list.Services, time.Now(), limit) // as a member does that finds this under its key
		if again, _ := json.Marshal(storedRefusals{format, next}); len(again) > limit {
			t.Errorf("it is written again in %d bytes", len(again))
		}
	})
}
