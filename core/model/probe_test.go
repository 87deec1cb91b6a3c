package model_test

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
)

var (
	byHTTP    = model.Probe{Name: "p", Services: []string{"*"}, HTTP: "http://{address}:{port}/role?of={address}"}
	byCommand = model.Probe{Name: "p", Services: []string{"*"}, Command: []string{"ask", "{address}", "--at={address}:{port}", "redis://u@{address}"}}
)

func TestAProbeIsFilledIn(t *testing.T) {
	for address, want := range map[string]string{
		"":        "ask 192.0.2.1 --at=192.0.2.1:80 redis://u@192.0.2.1",
		"db_1.eu": "ask db_1.eu --at=db_1.eu:80 redis://u@db_1.eu",
		"fd00::1": "ask fd00::1 --at=[fd00::1]:80 redis://u@[fd00::1]",
	} {
		if got := byCommand.For(model.Service{Address: address, Port: 80}, model.Node{Address: "192.0.2.1"}); strings.Join(got.Command, " ") != want {
			t.Errorf("%q gives %+v", address, got)
		}
	}
	for _, lacking := range []model.Service{{Port: 80}, {Address: "db"}} {
		if got := byHTTP.For(lacking, model.Node{}); got.Refusal == "" || got.HTTP != "" {
			t.Errorf("%+v gives %+v", lacking, got)
		}
	}
}

func FuzzAnAddressNeverChangesACommandOrAURL(f *testing.F) {
	for _, address := range []string{
		"db", "10.0.0.1", "::1", "::ffff:10.0.0.1", "-x", "--help", "a@b", "a/b", "a b", "a:1", "a#", "a?b", "a%2f", "a\n", "a\x00", "$(a)", "a;b", "a,b", "a=b",
		"fe80::1%eth0", "fe80::1%a/b", "[::1]", "{port}", "..", "/run/socket", "é",
	} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		s := model.Service{Address: address, Port: 80}
		request, command := byHTTP.For(s, model.Node{}), byCommand.For(s, model.Node{})
		if request.Refusal != "" {
			if request.HTTP != "" || command.Refusal == "" || command.Command != nil {
				t.Fatalf("it is refused, and leaves %+v and %+v", request, command)
			}
			return
		}
		target, err := url.Parse(request.HTTP)
		if err != nil || target.Hostname() != address || target.Port() != "80" || target.User != nil || target.Path != "/role" ||
			target.Fragment != "" || !slices.Equal(target.Query()["of"], []string{address}) {
			t.Fatalf("the URL is %q: %v", request.HTTP, err)
		}
		_, notIP := netip.ParseAddr(address)
		isSyntax := func(r rune) bool {
			return r <= ' ' || r > '~' || strings.ContainsRune("\"#$%&'()*,/;<=>?@[\\]`{|}~!", r) || r == ':' && notIP != nil
		}
		if len(command.Command) != 4 || command.Command[1] != address || address[0] == '-' || strings.ContainsFunc(address, isSyntax) {
			t.Fatalf("the command is %q", command.Command)
		}
	})
}

func TestAProgramKeepsItsOwnBraces(t *testing.T) {
	for argument, isValid := range map[string]bool{
		"{print}": true, "{role}": true, "{{.State.Status}}": true, "%{http_code}": true, "${HOST}": true, "{address}{port}": true,
		"{host}": false, "{Address}": false, "{port}{addr}": false, "{service.name}": false,
	} {
		if err := (model.Probe{Name: "p", Services: []string{"*"}, Command: []string{"ask", argument}}).Validate(); (err == nil) != isValid {
			t.Errorf("%s: %v", argument, err)
		}
	}
}
