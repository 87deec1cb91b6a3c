package credential

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"time"
)

// TLS is a configuration from files.
type TLS = File[*tls.Config]

// ServerFiles are a listener's TLS settings. ClientCAFile demands client certificates.
type ServerFiles struct{ CertFile, KeyFile, ClientCAFile string }

// OpenServerTLS reads the files of a block. Without any the configuration is nil.
func OpenServerTLS(block string, files ServerFiles) (*TLS, error) {
	return open(block+" certificates", files.load, files.CertFile, files.KeyFile, files.ClientCAFile)
}

func (f ServerFiles) load() (config *tls.Config, err error) {
	if f == (ServerFiles{}) {
		return nil, nil
	} else if f.CertFile == "" || f.KeyFile == "" {
		return nil, errors.New("TLS needs both cert_file and key_file")
	}
	certificate, err := loadCertificate(f.CertFile, f.KeyFile)
	if err != nil {
		return nil, err
	}
	config = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if f.ClientCAFile != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = Authorities(f.ClientCAFile)
	}
	return config, err
}

func loadCertificate(certFile, keyFile string) (tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return certificate, fmt.Errorf("cert_file and key_file: %w", err)
	}
	if end := certificate.Leaf.NotAfter; time.Now().After(end) {
		return certificate, fmt.Errorf("%s expired on %s", certFile, end.Format(time.RFC3339))
	}
	return certificate, nil
}

// ClientFiles are a client's TLS settings. Without CAFile it trusts the system's authorities, and without CertFile it presents no certificate.
type ClientFiles struct{ CAFile, CertFile, KeyFile string }

// OpenClientTLS reads the files of a setting.
func OpenClientTLS(setting string, files ClientFiles) (*TLS, error) {
	return open(setting, files.load, files.CAFile, files.CertFile, files.KeyFile)
}

// OpenClientTLSInPart is [OpenClientTLS] with a result despite an error. Until a rotation finds all files good, that
// trusts nobody if the authorities are unusable, and presents nothing if the certificate is.
func OpenClientTLSInPart(setting string, files ClientFiles) (*TLS, error) {
	whole, err := OpenClientTLS(setting, files)
	if err == nil {
		return whole, nil
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if trust, err := OpenClientTLS(setting, ClientFiles{CAFile: files.CAFile}); err == nil {
		config.RootCAs = trust.Get().RootCAs
	}
	if identity, err := OpenClientTLS(setting, ClientFiles{CertFile: files.CertFile, KeyFile: files.KeyFile}); err == nil {
		config.Certificates = identity.Get().Certificates
	}
	part := newFile(setting, files.load, files.CAFile, files.CertFile, files.KeyFile)
	part.value.Store(&config)
	return part, err
}

func (f ClientFiles) load() (*tls.Config, error) {
	roots, err := Authorities(f.CAFile)
	config := &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	if err != nil || f.CertFile == "" {
		return config, err
	}
	certificate, err := loadCertificate(f.CertFile, f.KeyFile)
	config.Certificates = []tls.Certificate{certificate}
	return config, err
}

// Authorities reads a file of certificates once. Without a path the pool is nil.
func Authorities(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return pool, nil
}
