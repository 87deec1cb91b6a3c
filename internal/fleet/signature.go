package fleet

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/text"
)

// errUnsigned reaches a publisher as text in members' reports, so its words must stay the same across releases.
var errUnsigned = errors.New("it is not signed; publish with --signing-key")

// NeedsKey reports whether a member has refused to preview the release because it was not signed.
func (p *Plan) NeedsKey() bool {
	return slices.ContainsFunc(p.Errors, func(e MemberError) bool { return strings.HasSuffix(e.Message, errUnsigned.Error()) })
}

// Trust is the keys of which one must have signed a pointer. With none, no signature is asked for.
type Trust []crypto.PublicKey

func readPEM(path string) (blocks []*pem.Block, _ error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text.Decode(content)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s holds no key in PEM form", path)
	}
	return blocks, nil
}

// ReadTrust reads the public keys of the settings. The file may hold several, so that a key can be replaced.
func (s Settings) ReadTrust() (trust Trust, _ error) {
	if s.PublicKeyFile == "" {
		return nil, nil
	}
	blocks, err := readPEM(s.PublicKeyFile)
	if err != nil {
		return nil, fmt.Errorf("fleet.public_key_file: %w", err)
	}
	for _, block := range blocks {
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("fleet.public_key_file: %s holds a block %q that is no public key; `openssl pkey -pubout` gives that of a private one", s.PublicKeyFile, block.Type)
		}
		trust = append(trust, key)
	}
	return trust, nil
}

// ReadSigner reads a private key: Ed25519, ECDSA or RSA.
func ReadSigner(path string) (crypto.Signer, error) {
	blocks, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	block := blocks[len(blocks)-1] // an EC key may follow its parameters
	var key any
	switch block.Type {
	case "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	case "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	default:
		key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	signer, canSign := key.(crypto.Signer)
	if err != nil || !canSign {
		return nil, fmt.Errorf("%s holds a block %q that is no private key without a passphrase; `openssl genpkey -algorithm ed25519` makes one", path, block.Type)
	}
	return signer, nil
}

// Includes reports whether a signer's signatures are trusted.
func (t Trust) Includes(signer crypto.Signer) bool {
	own, _ := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	return own != nil && slices.ContainsFunc(t, own.Equal)
}

func sign(signer crypto.Signer, payload []byte) ([]byte, error) {
	if _, isEdwards := signer.Public().(ed25519.PublicKey); isEdwards {
		return signer.Sign(rand.Reader, payload, crypto.Hash(0))
	}
	digest := sha256.Sum256(payload)
	return signer.Sign(rand.Reader, digest[:], crypto.SHA256)
}

func (t Trust) verify(payload, signature []byte) error {
	digest := sha256.Sum256(payload)
	hasSigned := func(key crypto.PublicKey) bool {
		switch key := key.(type) {
		case ed25519.PublicKey:
			return ed25519.Verify(key, payload, signature)
		case *ecdsa.PublicKey:
			return ecdsa.VerifyASN1(key, digest[:], signature)
		case *rsa.PublicKey:
			return rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) == nil
		}
		return false
	}
	switch {
	case len(t) == 0 || slices.ContainsFunc(t, hasSigned):
		return nil
	case len(signature) == 0:
		return errUnsigned
	}
	return errors.New("its signature is not by a key of fleet.public_key_file")
}
