// Package localdns answers for the built-in catalog in the zone "consul.". It never recurses.
package localdns

import (
	"cmp"
	"context"
	"encoding/hex"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/daemon/localapi"
	"github.com/policy-registrar/registrar/provider/local"
)

const zone = "consul."

type handler struct {
	catalog *local.Catalog
	node    model.Node
}

// Handler answers A, AAAA and SRV queries with the instances that are not critical.
func Handler(catalog *local.Catalog) dns.Handler {
	env, _ := catalog.Environment(context.Background())
	return handler{catalog, env.Node}
}

func (h handler) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	if len(query.Question) != 1 || !dns.IsSubDomain(zone, query.Question[0].Name) {
		reply.Rcode = dns.RcodeRefused
	} else {
		reply.Authoritative = true
		nameExists := h.answer(reply, query.Question[0])
		if !nameExists {
			reply.Rcode = dns.RcodeNameError
		}
	}
	if reply.Authoritative && len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{&dns.SOA{Hdr: header(zone, dns.TypeSOA), Ns: "ns." + zone, Mbox: "hostmaster." + zone, Serial: 1}}
	}

	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		size = int(options.UDPSize())
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if _, overTCP := w.RemoteAddr().(*net.TCPAddr); overTCP {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // the client has gone
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET}
}

// answer reports whether the name exists.
func (h handler) answer(reply *dns.Msg, q dns.Question) bool {
	labels := dns.SplitDomainName(strings.ToLower(q.Name))
	labels = labels[:len(labels)-1]
	if len(labels) > 2 && labels[len(labels)-1] == strings.ToLower(h.node.Datacenter) {
		labels = labels[:len(labels)-1]
	}
	if len(labels) < 2 {
		return false
	}
	kind, rest := labels[len(labels)-1], labels[:len(labels)-1]
	if strings.HasPrefix(kind, "_") { // RFC 2782 leaves out "service"
		kind, rest = "service", labels
	}
	switch last := len(rest) - 1; {
	case kind == "service" && last == 1 && rest[0][0] == '_' && rest[1][0] == '_':
		if rest[1] == "_tcp" { // any tag
			return h.service(reply, q, rest[0][1:], "")
		}
		return h.service(reply, q, rest[0][1:], rest[1][1:])
	case kind == "service":
		return h.service(reply, q, rest[last], strings.Join(rest[:last], "."))
	case kind == "node" && strings.EqualFold(strings.Join(rest, "."), h.node.Name):
		reply.Answer = addressRecords(q.Name, q.Qtype, localapi.NodeAddress)
		return true
	case kind == "addr":
		raw, _ := hex.DecodeString(rest[0])
		ip, ok := netip.AddrFromSlice(raw)
		if ok {
			reply.Answer = addressRecords(q.Name, q.Qtype, ip.String())
		}
		return ok
	}
	return false
}

func (h handler) service(reply *dns.Msg, q dns.Question, name, tag string) bool {
	instances := slices.DeleteFunc(localapi.Instances(h.catalog.Named(name)), func(in localapi.Instance) bool {
		// One address that cannot be encoded would cost the whole reply. Every IP address can be.
		_, encodable := dns.IsDomainName(cmp.Or(in.Address, localapi.NodeAddress))
		return !encodable || in.Health() == model.Critical || tag != "" && !in.HasTags(tag)
	})
	rand.Shuffle(len(instances), func(i, j int) { instances[i], instances[j] = instances[j], instances[i] })
	var alias []dns.RR
	for _, in := range instances {
		address := cmp.Or(in.Address, localapi.NodeAddress)
		if q.Qtype == dns.TypeSRV {
			h.addSRV(reply, q.Name, in, address)
		} else if _, err := netip.ParseAddr(address); err == nil {
			reply.Answer = append(reply.Answer, addressRecords(q.Name, q.Qtype, address)...)
		} else {
			alias = []dns.RR{&dns.CNAME{Hdr: header(q.Name, dns.TypeCNAME), Target: dns.Fqdn(address)}}
		}
	}
	if len(reply.Answer) == 0 {
		reply.Answer = alias // a CNAME must stand alone
	}
	reply.Answer, reply.Extra = dns.Dedup(reply.Answer, nil), dns.Dedup(reply.Extra, nil)
	return len(instances) > 0
}

func (h handler) addSRV(reply *dns.Msg, name string, in localapi.Instance, address string) {
	target := dns.Fqdn(address)
	if ip, err := netip.ParseAddr(address); err == nil {
		target = hex.EncodeToString(ip.Unmap().AsSlice()) + ".addr."
		if in.Address == "" {
			target = h.node.Name + ".node."
		}
		target += h.node.Datacenter + "." + zone
		reply.Extra = append(reply.Extra, addressRecords(target, dns.TypeANY, address)...)
	}
	weights := cmp.Or(in.Weights, &model.Weights{Passing: 1, Warning: 1})
	weight := weights.Passing
	if in.Health() == model.Warning {
		weight = weights.Warning
	}
	reply.Answer = append(reply.Answer, &dns.SRV{Hdr: header(name, dns.TypeSRV), Priority: 1, Weight: uint16(weight), Port: uint16(in.Port), Target: target})
}

func addressRecords(name string, kind uint16, address string) []dns.RR {
	ip := netip.MustParseAddr(address).Unmap()
	switch {
	case ip.Is4() && (kind == dns.TypeA || kind == dns.TypeANY):
		return []dns.RR{&dns.A{Hdr: header(name, dns.TypeA), A: ip.AsSlice()}}
	case ip.Is6() && (kind == dns.TypeAAAA || kind == dns.TypeANY):
		return []dns.RR{&dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: ip.AsSlice()}}
	}
	return nil
}
