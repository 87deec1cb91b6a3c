package credential

import (
	"crypto/subtle"
	"fmt"
	"os"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// Token is a token from a file.
type Token = File[model.Secret]

// OpenToken reads the file that a setting names. Without a path the token is empty.
func OpenToken(setting, path string) (*Token, error) {
	return open(setting, func() (model.Secret, error) { return ReadToken(path) }, path)
}

// ReadToken reads a token once. Without a path it is empty.
func ReadToken(path string) (model.Secret, error) {
	if path == "" {
		return "", nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text.Decode(content)))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one token and nothing else", path)
	}
	return model.Secret(token), nil
}

// Accepts reports whether a caller has brought the token, or none is needed.
func Accepts(token model.Secret, given string) bool {
	return token == "" || subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1
}
