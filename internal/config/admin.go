package config

import (
	"bytes"
	"cmp"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/support/credential"
)

type adminSyntax struct {
	At           hcl.Range      `hcl:",def_range"`
	Address      *hcl.Attribute `hcl:"address,optional"`
	SocketMode   *hcl.Attribute `hcl:"socket_mode,optional"`
	TokenFile    string         `hcl:"token_file,optional"`
	CertFile     string         `hcl:"cert_file,optional"`
	KeyFile      string         `hcl:"key_file,optional"`
	ClientCAFile string         `hcl:"client_ca_file,optional"`
	Hosts        *hcl.Attribute `hcl:"hosts,optional"`
	Pprof        bool           `hcl:"pprof,optional"`
}

// LoadAdmin reads only the admin block of a configuration file, whose rest may have errors.
func LoadAdmin(path string) (admin.Settings, error) {
	usual := Default().Admin
	if content, err := readText(path, maxBytes); err == nil && !bytes.Contains(content, []byte("admin")) { // even if it cannot be parsed
		return usual, nil
	}
	var syntax struct {
		Admin *adminSyntax `hcl:"admin,block"`
		Rest  hcl.Body     `hcl:",remain"`
	}
	if _, err := decodeFile(path, &syntax, true); err != nil || syntax.Admin == nil {
		return usual, err
	}
	l := &loader{dir: filepath.Dir(path)}
	settings := l.admin(*syntax.Admin)
	if err := Errors(l.diagnostics); err != nil {
		return usual, err
	}
	return settings, nil
}

func (l *loader) admin(a adminSyntax) admin.Settings {
	s := admin.Settings{TokenFile: l.path(a.TokenFile), Hosts: l.names(a.Hosts), Pprof: a.Pprof}
	s.Address, s.SocketMode = l.address(cmp.Or(l.name(a.Address), admin.DefaultAddress)), l.socketMode(a.SocketMode)
	s.ServerFiles = credential.ServerFiles{CertFile: l.path(a.CertFile), KeyFile: l.path(a.KeyFile), ClientCAFile: l.path(a.ClientCAFile)}
	if s.Address != admin.Off && (!strings.Contains(s.Address, ":") || strings.HasPrefix(s.Address, "http") && isURL(s.Address)) {
		l.fail(a.Address.Range, `address must be host:port, unix://path or "off"`)
	}
	return s
}

func (l *loader) socketMode(a *hcl.Attribute) uint32 {
	mode, err := strconv.ParseUint(l.text(a), 8, 9)
	if a != nil && (err != nil || mode == 0) {
		l.fail(a.Range, `socket_mode must be such as "0660"`)
	}
	return uint32(mode)
}
