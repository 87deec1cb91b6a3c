package guest

// ParseInput reads the JSON that the host sends, which `registrar explain --input`
// prints. Fields that this version of the SDK does not know are ignored.
//
// It uses no reflection: with encoding/json, decoding takes most of a plugin's time.
func ParseInput(data []byte) (Input, error) { return parse(data, (*scanner).input) }

// ParseParams reads a JSON object as the function of [OnConfigure] gets it, for tests.
func ParseParams(data []byte) (Values, error) { return parse(data, (*scanner).values) }

func parse[T any](data []byte, read func(*scanner) T) (T, error) {
	s := &scanner{data: string(data)} // one copy, which the strings of the result share
	value := read(s)
	s.peek()
	if s.at < len(s.data) {
		s.fail("the end")
	}
	return value, s.err
}

// field is a member that the SDK knows, with what reads its value.
type field struct {
	name string
	read func()
}

// object reads the members that are among fields, and passes over the others. The host sends
// them in the order of fields, so the search for each name goes on from the last one found.
func (s *scanner) object(fields []field) {
	at := 0
	for more := s.open('{', '}'); more; more = s.next('}') {
		name := s.key()
		for left := len(fields); left > 0 && fields[at].name != name; left-- {
			at = (at + 1) % len(fields)
		}
		if fields[at].name == name {
			fields[at].read()
		} else {
			s.value()
		}
	}
}

func (s *scanner) input() (v Input) {
	s.object([]field{
		{"service", func() { v.Service = s.service() }},
		{"source", func() { v.Source = s.source() }},
		{"node", func() { v.Node = s.node() }},
		{"consul", func() { v.Consul = s.consul() }},
		{"caller", func() { v.Caller = optional(s, (*scanner).caller) }},
		{"previous", func() { v.Previous = optional(s, (*scanner).service) }},
		{"probes", func() { v.Probes = mapOf(s, (*scanner).probeResult) }},
		{"params", func() { v.Params = s.values() }},
	})
	return v
}

func (s *scanner) service() (v Service) {
	s.object([]field{
		{"id", func() { v.ID = s.text() }},
		{"name", func() { v.Name = s.text() }},
		{"kind", func() { v.Kind = s.text() }},
		{"address", func() { v.Address = s.text() }},
		{"port", func() { v.Port = s.integer() }},
		{"tags", func() { v.Tags = s.texts() }},
		{"meta", func() { v.Meta = mapOf(s, (*scanner).text) }},
		{"checks", func() { v.Checks = listOf(s, (*scanner).check) }},
		{"ports", func() { v.Ports = listOf(s, (*scanner).namedPort) }},
		{"socket_path", func() { v.SocketPath = s.text() }},
		{"tagged_addresses", func() { v.TaggedAddresses = mapOf(s, (*scanner).taggedAddress) }},
		{"enable_tag_override", func() { v.EnableTagOverride = s.boolean() }},
		{"weights", func() { v.Weights = optional(s, (*scanner).weights) }},
		{"proxy", func() { v.Proxy = s.values() }},
		{"connect", func() { v.Connect = s.values() }},
		{"locality", func() { v.Locality = s.values() }},
		{"ai", func() { v.AI = s.values() }},
		{"namespace", func() { v.Namespace = s.text() }},
		{"partition", func() { v.Partition = s.text() }},
	})
	return v
}

func (s *scanner) namedPort() (v NamedPort) {
	s.object([]field{
		{"name", func() { v.Name = s.text() }},
		{"port", func() { v.Port = s.integer() }},
		{"default", func() { v.Default = s.boolean() }},
	})
	return v
}

func (s *scanner) taggedAddress() (v TaggedAddress) {
	s.object([]field{
		{"address", func() { v.Address = s.text() }},
		{"port", func() { v.Port = s.integer() }},
	})
	return v
}

func (s *scanner) weights() (v Weights) {
	s.object([]field{
		{"passing", func() { v.Passing = s.integer() }},
		{"warning", func() { v.Warning = s.integer() }},
	})
	return v
}

func (s *scanner) check() (v Check) {
	s.object([]field{
		{"id", func() { v.ID = s.text() }},
		{"name", func() { v.Name = s.text() }},
		{"type", func() { v.Type = s.text() }},
		{"notes", func() { v.Notes = s.text() }},
		{"status", func() { v.Status = s.text() }},
		{"http", func() { v.HTTP = s.text() }},
		{"method", func() { v.Method = s.text() }},
		{"header", func() { v.Header = mapOf(s, (*scanner).texts) }},
		{"body", func() { v.Body = s.text() }},
		{"disable_redirects", func() { v.DisableRedirects = s.boolean() }},
		{"tcp", func() { v.TCP = s.text() }},
		{"tcp_use_tls", func() { v.TCPUseTLS = s.boolean() }},
		{"udp", func() { v.UDP = s.text() }},
		{"grpc", func() { v.GRPC = s.text() }},
		{"grpc_use_tls", func() { v.GRPCUseTLS = s.boolean() }},
		{"h2ping", func() { v.H2PING = s.text() }},
		{"h2ping_use_tls", func() { v.H2PingUseTLS = optional(s, (*scanner).boolean) }},
		{"ttl", func() { v.TTL = s.text() }},
		{"args", func() { v.Args = s.texts() }},
		{"docker_container_id", func() { v.DockerContainerID = s.text() }},
		{"shell", func() { v.Shell = s.text() }},
		{"alias_service", func() { v.AliasService = s.text() }},
		{"alias_node", func() { v.AliasNode = s.text() }},
		{"os_service", func() { v.OSService = s.text() }},
		{"tls_server_name", func() { v.TLSServerName = s.text() }},
		{"tls_skip_verify", func() { v.TLSSkipVerify = s.boolean() }},
		{"interval", func() { v.Interval = s.text() }},
		{"timeout", func() { v.Timeout = s.text() }},
		{"output_max_size", func() { v.OutputMaxSize = s.integer() }},
		{"success_before_passing", func() { v.SuccessBeforePassing = s.integer() }},
		{"failures_before_warning", func() { v.FailuresBeforeWarning = s.integer() }},
		{"failures_before_critical", func() { v.FailuresBeforeCritical = s.integer() }},
		{"deregister_critical_service_after", func() { v.DeregisterCriticalServiceAfter = s.text() }},
	})
	return v
}

func (s *scanner) source() (v Source) {
	s.object([]field{
		{"kind", func() { v.Kind = s.text() }},
		{"name", func() { v.Name = s.text() }},
		{"origin", func() { v.Origin = s.text() }},
		{"attributes", func() { v.Attributes = s.values() }},
	})
	return v
}

func (s *scanner) node() (v Node) {
	s.object([]field{
		{"name", func() { v.Name = s.text() }},
		{"datacenter", func() { v.Datacenter = s.text() }},
		{"meta", func() { v.Meta = mapOf(s, (*scanner).text) }},
		{"address", func() { v.Address = s.text() }},
		{"tagged_addresses", func() { v.TaggedAddresses = mapOf(s, (*scanner).text) }},
	})
	return v
}

func (s *scanner) consul() (v Consul) {
	s.object([]field{
		{"version", func() { v.Version = s.text() }},
	})
	return v
}

func (s *scanner) probeResult() (v ProbeResult) {
	s.object([]field{
		{"code", func() { v.Code = s.integer() }},
		{"output", func() { v.Output = s.text() }},
		{"json", func() { v.JSON = s.value() }},
		{"error", func() { v.Error = s.text() }},
	})
	return v
}

func (s *scanner) caller() (v Caller) {
	s.object([]field{
		{"listener", func() { v.Listener = s.text() }},
		{"address", func() { v.Address = s.text() }},
		{"uid", func() { v.UID = optional(s, (*scanner).integer) }},
		{"certificate", func() { v.Certificate = optional(s, (*scanner).certificate) }},
		{"token", func() { v.Token = optional(s, (*scanner).token) }},
	})
	return v
}

func (s *scanner) certificate() (v Certificate) {
	s.object([]field{
		{"name", func() { v.Name = s.text() }},
		{"dns_names", func() { v.DNSNames = s.texts() }},
		{"uris", func() { v.URIs = s.texts() }},
	})
	return v
}

func (s *scanner) token() (v Token) {
	s.object([]field{
		{"accessor_id", func() { v.AccessorID = s.text() }},
		{"auth_method", func() { v.AuthMethod = s.text() }},
		{"policies", func() { v.Policies = s.texts() }},
		{"roles", func() { v.Roles = s.texts() }},
		{"service_identities", func() { v.ServiceIdentities = s.texts() }},
		{"node_identities", func() { v.NodeIdentities = s.texts() }},
		{"templated_policies", func() { v.TemplatedPolicies = listOf(s, (*scanner).templatedPolicy) }},
	})
	return v
}

func (s *scanner) templatedPolicy() (v TemplatedPolicy) {
	s.object([]field{
		{"template", func() { v.Template = s.text() }},
		{"name", func() { v.Name = s.text() }},
	})
	return v
}
