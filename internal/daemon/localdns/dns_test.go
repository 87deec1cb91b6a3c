package localdns_test

import (
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/daemon/localdns"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

// recorder keeps a reply, if it can be sent.
type recorder struct {
	dns.ResponseWriter
	reply *dns.Msg
	err   error
}

func (*recorder) RemoteAddr() net.Addr { return &net.UDPAddr{} }

func (r *recorder) WriteMsg(reply *dns.Msg) error {
	r.reply = reply
	_, r.err = reply.Pack()
	return r.err
}

func TestOddNamesAndAddresses(t *testing.T) {
	c, err := local.New(local.Options{Node: model.Node{Name: "host"}})
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	for _, s := range []model.Service{
		{ID: "good", Name: "web", Address: "192.0.2.1", Tags: []string{"raw_tcp"}},
		{ID: "typo", Name: "web", Address: "web..example"},
		{Name: "long", Address: strings.Repeat("a", 64)},
	} {
		testenv.Must(t, c.Register(t.Context(), s))
	}
	for name, answers := range map[string]int{
		"web.service.consul.": 1, "_web._raw_tcp.service.consul.": 1, "_web._tcp.consul.": 1, "_web._raw.consul.": 0, "long.service.consul.": 0,
		".": 0, "consul.": 0, "dc1.consul.": 0, "service.dc1.consul.": 0, "_._.consul.": 0, "_tcp.consul.": 0, "zz.addr.consul.": 0, `a\.b.service.consul.`: 0,
	} {
		for _, kind := range []uint16{dns.TypeA, dns.TypeSRV} {
			var w recorder
			localdns.Handler(c).ServeDNS(&w, new(dns.Msg).SetQuestion(name, kind))
			if w.err != nil || len(w.reply.Answer) != answers {
				t.Errorf("%s %s: %v, %v", name, dns.Type(kind), w.reply.Answer, w.err)
			}
		}
	}
}
