package fleet_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"path/filepath"
	"testing"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "key.pem")
	testenv.WriteFile(t, path, content)
	return path
}

func publicPEM(key crypto.Signer) string {
	return block("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.Public())))
}

func privatePEM(key crypto.Signer) string {
	return block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func TestEachKindOfKeySigns(t *testing.T) {
	l := newLab(t)
	edwards, curve, prime := newKey(), must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)), must(rsa.GenerateKey(rand.Reader, 2048))
	l.PublicKeyFile = fileWith(t, publicPEM(edwards)+publicPEM(curve)+publicPEM(prime))
	m := l.join(1)[0]
	for _, private := range []string{
		privatePEM(edwards), privatePEM(curve), privatePEM(prime), block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(prime)),
		block("EC PARAMETERS", []byte{0}) + block("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(curve))),
	} {
		l.signer = must(fleet.ReadSigner(fileWith(t, private)))
		if !must(l.ReadTrust()).Includes(l.signer) {
			t.Errorf("%T is not trusted", l.signer)
		}
		l.awaitRelease(l.release(private[:60]), m)
	}
	if must(l.ReadTrust()).Includes(newKey()) {
		t.Error("a stranger is trusted")
	}
}

func TestOnlyATrustedSignatureCounts(t *testing.T) {
	l := newLab(t)
	trusted, stranger := newKey(), newKey()
	l.signer, l.PublicKeyFile = trusted, fileWith(t, publicPEM(trusted))
	m := l.join(1)[0]
	a, b := l.release("a"), l.pack("b")
	m.onPreview(func(string) (fleet.Effects, error) { panic("a candidate that is refused has been loaded") })

	l.put(pointerKey, bytes.ReplaceAll(l.get(pointerKey), []byte(a.Digest), []byte(b.Digest)))
	l.awaitProblem(m, "its signature is not by a key")
	for _, c := range []struct {
		signer  crypto.Signer
		problem string
	}{{nil, "it is not signed"}, {stranger, "its signature is not by a key"}} {
		l.signer = c.signer
		testenv.WantText(t, must(l.plan(l.publisher(), b)).Errors[0].Message, "the candidate is refused", c.problem)
		p := l.publisher()
		p.Timeout = 0
		testenv.WantError(t, apply(t.Context(), p, b, l.stages(100)), "halted")
		l.awaitProblem(m, c.problem)
	}
	l.awaitRelease(a, m)

	testenv.WriteFile(t, l.PublicKeyFile, publicPEM(stranger))
	m.Retry()
	l.awaitRelease(b, m)
}

func TestBadKeyFilesAreExplained(t *testing.T) {
	for content, want := range map[string]string{"text": "no key in PEM form", publicPEM(newKey()): "no private key", block("ENCRYPTED PRIVATE KEY", []byte{1}): "without a passphrase", block("EC PRIVATE KEY", []byte{1}): "no private key"} {
		_, err := fleet.ReadSigner(fileWith(t, content))
		testenv.WantError(t, err, want)
	}
	for content, want := range map[string]string{"": "no key in PEM form", privatePEM(newKey()): "no public key"} {
		_, err := fleet.Settings{PublicKeyFile: fileWith(t, content)}.ReadTrust()
		testenv.WantError(t, err, "fleet.public_key_file", want)
	}
}
