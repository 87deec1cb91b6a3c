package model

// Caller is the client behind a call to the gateway. It holds no secret, and nothing that the client could choose.
type Caller struct {
	// Listener is "default", or the name of a listener block.
	Listener string `json:"listener"`
	// Address is empty on a unix socket, where UID is set instead if the system tells it.
	Address     string             `json:"address"`
	UID         *int               `json:"uid,omitempty"`
	Certificate *CallerCertificate `json:"certificate,omitempty"`
	// Token is nil without a token, without ACLs, and unless the gateway resolves tokens.
	Token *CallerToken `json:"token,omitempty"`
}

// CallerCertificate is a client certificate that has been verified.
type CallerCertificate struct {
	// Name is the common name, or else the first DNS name.
	Name     string   `json:"name"`
	DNSNames []string `json:"dns_names"`
	URIs     []string `json:"uris"`
}

// CallerToken is what Consul says of a token.
type CallerToken struct {
	AccessorID string `json:"accessor_id"`
	// AuthMethod is empty unless the token is from a login.
	AuthMethod string `json:"auth_method"`
	// Policies are those that are attached directly, and not through a role.
	Policies          []string `json:"policies"`
	Roles             []string `json:"roles"`
	ServiceIdentities []string `json:"service_identities"`
}
