package model

// Connect is a service's part in Consul's service mesh.
type Connect struct {
	Native bool `json:"native,omitempty"`
	// SidecarService is registered as a second service, "<id>-sidecar-proxy".
	SidecarService *Service `json:"sidecar_service,omitempty"`
}

// Proxy configures a connect-proxy or a gateway.
type Proxy struct {
	DestinationServiceName string            `json:"destination_service_name,omitempty"`
	DestinationServiceID   string            `json:"destination_service_id,omitempty"`
	LocalServiceAddress    string            `json:"local_service_address,omitempty"`
	LocalServicePort       int               `json:"local_service_port,omitempty"`
	LocalServicePorts      []NamedPort       `json:"local_service_ports,omitempty"`
	LocalServiceSocketPath string            `json:"local_service_socket_path,omitempty"`
	Mode                   string            `json:"mode,omitempty"`
	TransparentProxy       *TransparentProxy `json:"transparent_proxy,omitempty"`
	Config                 map[string]any    `json:"config,omitempty"`
	Upstreams              []Upstream        `json:"upstreams,omitempty"`
	MeshGateway            MeshGateway       `json:"mesh_gateway,omitzero"`
	Expose                 Expose            `json:"expose,omitzero"`
	AccessLogs             *AccessLogs       `json:"access_logs,omitempty"`
	EnvoyExtensions        []EnvoyExtension  `json:"envoy_extensions,omitempty"`
}

// Upstream is a destination that a proxy listens for.
type Upstream struct {
	DestinationType      string         `json:"destination_type,omitempty"`
	DestinationName      string         `json:"destination_name"`
	DestinationPort      string         `json:"destination_port,omitempty"`
	DestinationNamespace string         `json:"destination_namespace,omitempty"`
	DestinationPartition string         `json:"destination_partition,omitempty"`
	DestinationPeer      string         `json:"destination_peer,omitempty"`
	Datacenter           string         `json:"datacenter,omitempty"`
	LocalBindAddress     string         `json:"local_bind_address,omitempty"`
	LocalBindPort        int            `json:"local_bind_port,omitempty"`
	LocalBindSocketPath  string         `json:"local_bind_socket_path,omitempty"`
	LocalBindSocketMode  string         `json:"local_bind_socket_mode,omitempty"`
	Config               map[string]any `json:"config,omitempty"`
	MeshGateway          MeshGateway    `json:"mesh_gateway,omitzero"`
}

// MeshGateway says how traffic crosses datacenters.
type MeshGateway struct {
	Mode string `json:"mode,omitempty"`
}

// Expose lists the HTTP paths that a proxy serves outside the mesh.
type Expose struct {
	Checks bool         `json:"checks,omitempty"`
	Paths  []ExposePath `json:"paths,omitempty"`
}

// ExposePath is one exposed path.
type ExposePath struct {
	Path          string `json:"path,omitempty"`
	Protocol      string `json:"protocol,omitempty"`
	ListenerPort  int    `json:"listener_port,omitempty"`
	LocalPathPort int    `json:"local_path_port,omitempty"`
}

// TransparentProxy configures a proxy in transparent mode.
type TransparentProxy struct {
	OutboundListenerPort int  `json:"outbound_listener_port,omitempty"`
	DialedDirectly       bool `json:"dialed_directly,omitempty"`
}

// AccessLogs configures Envoy's access logs.
type AccessLogs struct {
	Enabled             bool   `json:"enabled,omitempty"`
	DisableListenerLogs bool   `json:"disable_listener_logs,omitempty"`
	Type                string `json:"type,omitempty"`
	Path                string `json:"path,omitempty"`
	JSONFormat          string `json:"json_format,omitempty"`
	TextFormat          string `json:"text_format,omitempty"`
}

// EnvoyExtension applies one of Consul's Envoy extensions.
type EnvoyExtension struct {
	Name          string         `json:"name"`
	Required      bool           `json:"required,omitempty"`
	Arguments     map[string]any `json:"arguments,omitempty"`
	ConsulVersion string         `json:"consul_version,omitempty"`
	EnvoyVersion  string         `json:"envoy_version,omitempty"`
}

// AI describes an inference model, an MCP server or an agent to the mesh.
type AI struct {
	Role           string `json:"role,omitempty"`
	InferenceModel *struct {
		Protocol string `json:"protocol,omitempty"`
		Path     string `json:"path,omitempty"`
		Defaults *struct {
			MaxTokens   int     `json:"max_tokens,omitempty"`
			Temperature float64 `json:"temperature,omitempty"`
		} `json:"defaults,omitempty"`
	} `json:"inference_model,omitempty"`
	MCPServer *struct {
		Transport       string `json:"transport,omitempty"`
		Path            string `json:"path,omitempty"`
		ProtocolVersion string `json:"protocol_version,omitempty"`
	} `json:"mcp_server,omitempty"`
	Agent *struct {
		Inference *struct {
			Specialization []string `json:"specialization,omitempty"`
			Vendor         string   `json:"vendor,omitempty"`
		} `json:"inference,omitempty"`
		MCP *struct {
			Port int `json:"port,omitempty"`
			HITL *struct {
				Port            int    `json:"port,omitempty"`
				ApprovalTimeout string `json:"approval_timeout,omitempty"`
			} `json:"hitl,omitempty"`
		} `json:"mcp,omitempty"`
		RateLimits *struct {
			ToolCallsPerMinute int `json:"tool_calls_per_minute,omitempty"`
			ToolCallsPerHour   int `json:"tool_calls_per_hour,omitempty"`
		} `json:"rate_limits,omitempty"`
		Interceptor *struct {
			Port int `json:"port,omitempty"`
		} `json:"interceptor,omitempty"`
	} `json:"agent,omitempty"`
}
