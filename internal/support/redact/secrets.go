package redact

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// minLength keeps a header such as "X-Probe: 1" from blanking every 1 in a message.
const minLength = 5

// plainWord is a value such as that of "?format=prometheus", which a message may hold for other reasons.
var plainWord = regexp.MustCompile(`^[a-z]{1,12}$`)

// Finder collects what its methods hide, for [Secrets]. A nil one only hides.
type Finder struct {
	// Found has credentials: parts of URLs, and the values of headers.
	Found []string
	// Contents has the texts and words that [Finder.Content] has hidden, which may be secret or not.
	Contents []string
}

// mask hides a part of a URL. isCredential is set unless it may well be an ordinary word.
func (f *Finder) mask(secret string, isCredential bool) string {
	if f != nil && (isCredential || !plainWord.MatchString(secret)) {
		decoded, _ := url.PathUnescape(secret) // empty if it is malformed
		f.Found = append(f.Found, secret, decoded, url.QueryEscape(decoded))
	}
	return Mask
}

// Whole hides all of a value, such as a header's.
func (f *Finder) Whole(value string) string {
	if f != nil {
		_, credentials, _ := strings.Cut(value, " ") // as in "Bearer …"
		f.Found = append(f.Found, value, credentials)
	}
	return Placeholder
}

// Secrets are known texts to hide wherever they are quoted. The zero value knows none.
type Secrets struct {
	texts map[string]bool
	// lengths has the lengths of the texts by their first minLength bytes, so that
	// hiding takes one pass however many there are.
	lengths map[string][]int
}

// Add takes a secret as it is, as Go and JSON would quote it, and in the encodings of URLs and of base64.
func (s *Secrets) Add(secret string) {
	if len(secret) < minLength || secret == Mask || s.texts[secret] {
		return
	}
	if s.texts == nil {
		s.texts, s.lengths = map[string]bool{}, map[string][]int{}
	}
	asJSON, _ := json.Marshal(secret) // any string marshals
	asGo := strconv.Quote(secret)
	for _, text := range []string{
		secret, string(asJSON[1 : len(asJSON)-1]), asGo[1 : len(asGo)-1], url.QueryEscape(secret), url.PathEscape(secret),
		base64.RawStdEncoding.EncodeToString([]byte(secret)), base64.RawURLEncoding.EncodeToString([]byte(secret)),
	} {
		s.texts[text] = true
		if start := text[:minLength]; !slices.Contains(s.lengths[start], len(text)) {
			s.lengths[start] = append(s.lengths[start], len(text))
		}
	}
}

// AddInAnyCase is [Secrets.Add], also for the secret in lower and in upper case.
func (s *Secrets) AddInAnyCase(secret string) {
	s.Add(secret)
	s.Add(strings.ToLower(secret))
	s.Add(strings.ToUpper(secret))
}

// Hide is [Text], after each known secret has been replaced. Secrets that overlap are replaced as one.
func (s *Secrets) Hide(text string) string {
	if len(s.texts) == 0 {
		return Text(text)
	}
	var shown strings.Builder
	done := 0 // text[:done] is shown or hidden
	for i := 0; i+minLength <= len(text); i++ {
		for _, length := range s.lengths[text[i:i+minLength]] {
			end := i + length
			if end <= done || end > len(text) || !s.texts[text[i:end]] {
				continue
			}
			if i >= done {
				shown.WriteString(text[done:i] + Placeholder)
			}
			done = end
		}
	}
	return Text(shown.String() + text[done:])
}

// Known is [Secrets.Hide] for one text.
func Known[S ~string](text string, secrets []S) string {
	var known Secrets
	for _, secret := range secrets {
		known.AddInAnyCase(string(secret))
	}
	return known.Hide(text)
}

// About hides the secrets of a URL in a text, such as the error of a call to it.
func About(address, text string) string {
	var f Finder
	f.Target(address)
	return Known(text, f.Found)
}
