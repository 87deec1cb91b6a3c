package guest

// ParseInput reads the JSON that the host sends, which `registrar explain --input`
// prints. Fields that this version of the SDK does not know are ignored.
//
// It uses no reflection: with encoding/json, decoding takes most of a plugin's time.
func ParseInput(data []byte) (Input, error) {
	s := &scanner{data: string(data)} // one copy, which the strings of the result share
	in := s.input()
	s.peek()
	if s.at < len(s.data) {
		s.fail("the end")
	}
	return in, s.err
}

func (s *scanner) input() (v Input) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "service":
			v.Service = s.service()
		case "source":
			v.Source = s.source()
		case "node":
			v.Node = s.node()
		case "consul":
			v.Consul = s.consul()
		case "caller":
			v.Caller = optional(s, (*scanner).caller)
		case "previous":
			v.Previous = optional(s, (*scanner).service)
		case "params":
			v.Params = s.values()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) service() (v Service) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "id":
			v.ID = s.text()
		case "name":
			v.Name = s.text()
		case "kind":
			v.Kind = s.text()
		case "address":
			v.Address = s.text()
		case "port":
			v.Port = s.integer()
		case "tags":
			v.Tags = s.texts()
		case "meta":
			v.Meta = mapOf(s, (*scanner).text)
		case "checks":
			v.Checks = listOf(s, (*scanner).check)
		case "ports":
			v.Ports = listOf(s, (*scanner).namedPort)
		case "socket_path":
			v.SocketPath = s.text()
		case "tagged_addresses":
			v.TaggedAddresses = mapOf(s, (*scanner).taggedAddress)
		case "enable_tag_override":
			v.EnableTagOverride = s.boolean()
		case "weights":
			v.Weights = optional(s, (*scanner).weights)
		case "proxy":
			v.Proxy = s.values()
		case "connect":
			v.Connect = s.values()
		case "locality":
			v.Locality = s.values()
		case "ai":
			v.AI = s.values()
		case "namespace":
			v.Namespace = s.text()
		case "partition":
			v.Partition = s.text()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) namedPort() (v NamedPort) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "name":
			v.Name = s.text()
		case "port":
			v.Port = s.integer()
		case "default":
			v.Default = s.boolean()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) taggedAddress() (v TaggedAddress) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "address":
			v.Address = s.text()
		case "port":
			v.Port = s.integer()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) weights() (v Weights) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "passing":
			v.Passing = s.integer()
		case "warning":
			v.Warning = s.integer()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) check() (v Check) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "id":
			v.ID = s.text()
		case "name":
			v.Name = s.text()
		case "type":
			v.Type = s.text()
		case "notes":
			v.Notes = s.text()
		case "status":
			v.Status = s.text()
		case "http":
			v.HTTP = s.text()
		case "method":
			v.Method = s.text()
		case "header":
			v.Header = mapOf(s, (*scanner).texts)
		case "body":
			v.Body = s.text()
		case "disable_redirects":
			v.DisableRedirects = s.boolean()
		case "tcp":
			v.TCP = s.text()
		case "tcp_use_tls":
			v.TCPUseTLS = s.boolean()
		case "udp":
			v.UDP = s.text()
		case "grpc":
			v.GRPC = s.text()
		case "grpc_use_tls":
			v.GRPCUseTLS = s.boolean()
		case "h2ping":
			v.H2PING = s.text()
		case "h2ping_use_tls":
			v.H2PingUseTLS = optional(s, (*scanner).boolean)
		case "ttl":
			v.TTL = s.text()
		case "args":
			v.Args = s.texts()
		case "docker_container_id":
			v.DockerContainerID = s.text()
		case "shell":
			v.Shell = s.text()
		case "alias_service":
			v.AliasService = s.text()
		case "alias_node":
			v.AliasNode = s.text()
		case "os_service":
			v.OSService = s.text()
		case "tls_server_name":
			v.TLSServerName = s.text()
		case "tls_skip_verify":
			v.TLSSkipVerify = s.boolean()
		case "interval":
			v.Interval = s.text()
		case "timeout":
			v.Timeout = s.text()
		case "output_max_size":
			v.OutputMaxSize = s.integer()
		case "success_before_passing":
			v.SuccessBeforePassing = s.integer()
		case "failures_before_warning":
			v.FailuresBeforeWarning = s.integer()
		case "failures_before_critical":
			v.FailuresBeforeCritical = s.integer()
		case "deregister_critical_service_after":
			v.DeregisterCriticalServiceAfter = s.text()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) source() (v Source) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "kind":
			v.Kind = s.text()
		case "name":
			v.Name = s.text()
		case "origin":
			v.Origin = s.text()
		case "attributes":
			v.Attributes = s.values()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) node() (v Node) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "name":
			v.Name = s.text()
		case "datacenter":
			v.Datacenter = s.text()
		case "address":
			v.Address = s.text()
		case "meta":
			v.Meta = mapOf(s, (*scanner).text)
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) consul() (v Consul) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "version":
			v.Version = s.text()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) caller() (v Caller) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "listener":
			v.Listener = s.text()
		case "address":
			v.Address = s.text()
		case "uid":
			v.UID = optional(s, (*scanner).integer)
		case "certificate":
			v.Certificate = optional(s, (*scanner).certificate)
		case "token":
			v.Token = optional(s, (*scanner).token)
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) certificate() (v Certificate) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "name":
			v.Name = s.text()
		case "dns_names":
			v.DNSNames = s.texts()
		case "uris":
			v.URIs = s.texts()
		default:
			s.value()
		}
	}
	return v
}

func (s *scanner) token() (v Token) {
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.key() {
		case "accessor_id":
			v.AccessorID = s.text()
		case "auth_method":
			v.AuthMethod = s.text()
		case "policies":
			v.Policies = s.texts()
		case "roles":
			v.Roles = s.texts()
		case "service_identities":
			v.ServiceIdentities = s.texts()
		default:
			s.value()
		}
	}
	return v
}
