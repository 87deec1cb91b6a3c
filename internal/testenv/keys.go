package testenv

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"testing"
)

// WriteKeys writes a new private key to path.key, and its public key to path.pem.
func WriteKeys(t testing.TB, path string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	Must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	Must(t, err)
	WriteFile(t, path+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	der, err = x509.MarshalPKIXPublicKey(public)
	Must(t, err)
	WriteFile(t, path+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})))
}
