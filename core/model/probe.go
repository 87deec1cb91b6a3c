package model

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
)

// The defaults and bounds of a [Probe].
const (
	DefaultProbeInterval = 10 * time.Second
	DefaultProbeTimeout  = 5 * time.Second
	MinProbeInterval     = 100 * time.Millisecond
)

// Probe asks running services about their state, so that hooks can label them by it.
// It has either HTTP or a Command, in which {address} and {port} stand for those of each service.
type Probe struct {
	// Name is the key of its result in input.probes.
	Name string
	// Services are patterns for submitted names, in which * and ? are wildcards.
	Services []string

	// HTTP is a URL to GET. A redirect is not followed.
	HTTP          string
	Header        map[string][]string
	TLSServerName string
	TLSSkipVerify bool

	// Command is run in Dir, without a shell.
	Command []string
	Dir     string

	Interval, Timeout time.Duration
	// Refusal, if set, is the error that it gives without being run.
	Refusal string
}

const addressPlaceholder, portPlaceholder = "{address}", "{port}"

var (
	probeName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)
	// placeholders takes the two out of a text.
	placeholders = strings.NewReplacer(addressPlaceholder, "_", portPlaceholder, "_")
	// misspelt matches what was surely meant as a placeholder. Other braces are a program's own, as in awk's {print} or curl's %{url}.
	misspelt = regexp.MustCompile(`(?i)(?:^|[^{%$])(\{(?:service[._]|node[._])?(?:add?res?s|addr|host|hostname|ip|port|id|name|node|service)\})`)
	// commandLine matches a program together with its arguments. A path may have spaces of its own.
	commandLine = regexp.MustCompile(`^[^/\\\s]*\s|\s--?\w`)
	// hostName has nothing that a URL, an option parser or a shell would read as more than a name.
	hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,253}$`)
)

// Validate says why a probe cannot be used. It quotes neither the URL nor an argument, which may be secret.
func (p Probe) Validate() error {
	for _, text := range append([]string{p.HTTP}, p.Command...) {
		if found := misspelt.FindStringSubmatch(placeholders.Replace(text)); found != nil {
			return fmt.Errorf("%s is no placeholder; there are %s and %s", found[1], addressPlaceholder, portPlaceholder)
		}
		for _, placeholder := range []string{addressPlaceholder, portPlaceholder} {
			if strings.Contains(text, "$"+placeholder) {
				return fmt.Errorf("write the placeholder as %q, without a $", placeholder)
			}
		}
	}
	for _, pattern := range p.Services {
		if strings.ContainsAny(pattern, `[]{}()^$|,\`) {
			return fmt.Errorf("services: %q is no pattern; the only wildcards are * and ?, and each pattern is a string of its own", pattern)
		}
	}
	switch {
	case !probeName.MatchString(p.Name):
		return errors.New("its name must be up to 64 letters, digits, _ and -, and start with a letter")
	case len(p.Services) == 0:
		return errors.New(`it needs services, such as ["pg-*"]`)
	case (p.HTTP == "") == (len(p.Command) == 0):
		return errors.New("it needs either http or a command")
	case p.Interval != 0 && p.Interval < MinProbeInterval:
		return fmt.Errorf("its interval must be at least %s", MinProbeInterval)
	case p.Timeout < 0:
		return errors.New("its timeout is negative")
	case p.HTTP != "":
		return p.validateURL()
	case commandLine.MatchString(p.Command[0]):
		return errors.New(`no shell splits its command, so the program and each argument need a string of their own, as in ["redis-cli", "role"]`)
	case p.Command[0] == "" || placeholders.Replace(p.Command[0]) != p.Command[0]:
		return errors.New("its command must start with a program, which no service may choose")
	case len(p.Header) > 0 || p.TLSServerName != "" || p.TLSSkipVerify:
		return errors.New("header and the TLS settings are for http, and it has a command")
	}
	return nil
}

func (p Probe) validateURL() error {
	target, err := url.Parse(p.For(Service{Address: "host", Port: 1}, Node{}).HTTP)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return errors.New(`http must be a URL such as "http://{address}:8008/primary"`)
	}
	if port, err := strconv.ParseUint(cmp.Or(target.Port(), "80"), 10, 16); err != nil || port == 0 {
		return errors.New("the port in http must be from 1 to 65535")
	}
	return nil
}

// For returns the probe of one submitted service, with its defaults. If it cannot be filled in, it has a Refusal.
func (p Probe) For(s Service, node Node) Probe {
	p.Interval, p.Timeout = cmp.Or(p.Interval, DefaultProbeInterval), cmp.Or(p.Timeout, DefaultProbeTimeout)
	uses := func(name string) bool {
		return strings.Contains(p.HTTP, name) || slices.ContainsFunc(p.Command, func(arg string) bool { return strings.Contains(arg, name) })
	}
	host := cmp.Or(s.Address, node.Address)
	ip, err := netip.ParseAddr(host)
	isIPv6 := err == nil && ip.Is6() && ip.Zone() == ""
	switch {
	case p.Refusal != "":
	case uses(addressPlaceholder) && host == "":
		p.Refusal = "the service has no address, and that of its node is not known"
	case uses(addressPlaceholder) && !isIPv6 && !hostName.MatchString(host):
		p.Refusal = "the service's address is neither a host's name nor an IP address"
	case uses(portPlaceholder) && s.Port <= 0:
		p.Refusal = "the service has no port"
	}
	if p.Refusal != "" {
		p.HTTP, p.Command = "", nil
		return p
	}

	fill := func(text string) string {
		if isIPv6 {
			text = strings.ReplaceAll(text, "://"+addressPlaceholder, "://["+host+"]")
			text = strings.ReplaceAll(text, "@"+addressPlaceholder, "@["+host+"]")
			text = strings.ReplaceAll(text, addressPlaceholder+":", "["+host+"]:")
		}
		return strings.ReplaceAll(strings.ReplaceAll(text, addressPlaceholder, host), portPlaceholder, strconv.Itoa(s.Port))
	}
	p.HTTP, p.Command = fill(p.HTTP), slices.Clone(p.Command)
	for i, arg := range p.Command {
		p.Command[i] = fill(arg)
	}
	return p
}

// Target identifies what a probe that is filled in asks. A result says nothing of another target.
func (p Probe) Target() string {
	return marks.Digest(append([]string{p.HTTP, p.Refusal}, p.Command...))
}
