package redact

import (
	"strings"
	"testing"
)

func TestTarget(t *testing.T) {
	for raw, want := range map[string]string{
		"http://host:80/health":                      "http://host:80/health",
		"[::1]:80":                                   "[::1]:80",
		"db:ssh":                                     "db:ssh",
		"http://[::1]/":                              "http://[::1]/",
		"http://${attr.ip}:${NOMAD_PORT_x}/":         "http://${attr.ip}:${NOMAD_PORT_x}/",
		"https://cdn.example.com/app@v1.tar.gz":      "https://cdn.example.com/app@v1.tar.gz",
		"unix:///run/a@b.sock":                       "unix:///run/a@b.sock",
		"http://bob:SECRET@host/":                    "http://xxxxx@host/",
		"http://SECRET@host/":                        "http://xxxxx@host/",
		"http://SECRET:x-oauth-basic@host/":          "http://xxxxx@host/",
		"http://bob:SE@C RE%T@host/":                 "http://xxxxx@host/",
		"http://bob:SECRET#x@host/":                  "http://xxxxx",
		"http://bob:12/SECRET@host/":                 "http://xxxxx",
		"http://bob:a@b.c/SECRET@host/":              "http://xxxxx",
		"http://host/?to=a@SECRET":                   "http://xxxxx",
		"http://10.0.0.1/?to=a@SECRET":               "http://10.0.0.1/?to=xxxxx",
		"http://bob:SECRET":                          "http://bob:xxxxx",
		"http://host/?token=SECRET&b=1#SECRET":       "http://host/?token=xxxxx&b=xxxxx#xxxxx",
		"http://host/?SECRET&SECRET==":               "http://host/?xxxxx&xxxxx",
		"bob:SECRET@host:5432":                       "xxxxx@host:5432",
		"http:/bob:SECRET@host/":                     "xxxxx",
		"//bob:SECRET@db":                            "//xxxxx@db",
		"http://john.doe:12/SECRET@host/":            "http://xxxxx",
		"http://john.doe:12/SECRET@10.0.0.1:80":      "http://xxxxx",
		"https://cdn.example.com:8443/app@v1.tar.gz": "https://cdn.example.com:8443/app@v1.tar.gz",
		"http://npm.example.com:4873/@scope/pkg":     "http://npm.example.com:4873/@scope/pkg",
		"http://10.0.0.1:80/users/bob@example.com":   "http://10.0.0.1:80/users/bob@example.com",
		"host:50051/svc?key=SECRET":                  "host:50051/svc?key=xxxxx",
	} {
		if got := Target(raw); got != want || Target(got) != got {
			t.Errorf("%s is shown as %s, and then %s, not %s", raw, got, Target(got), want)
		}
	}
}

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"write to ops@example.com, or see http://wiki:80.":            "",
		"it must start with http:// or https://":                      "",
		`is "service:getty@tty1" nginx:1.2@sha256:12ab?`:              "",
		`{"http":"http://a/","notes":"x@y"} (?i)^a?b`:                 "",
		"mailto:ops@example.com, cc:<a.b@example.com>,c@example.com.": "",
		"app@sha256:1234ab oci://r.example.com:5000/app@sha256:12ab":  "",
		"s/getty@tty1.hcl:12: service:getty@tty1:2 app:web@1.2":       "",
		"see http://wiki:80 ops@example.com":                          "",
		`http:\/\/h:80\/x`:                                            "",
		"http://h/?a=SECRET failed: x &b=1":                           "http://h/?a=xxxxx failed: x &b=1",
		"bob:SECRET@db, bob:SECRET@10.0.0.1.":                         "xxxxx@db, xxxxx@10.0.0.1.",
		"bob:SE@CRET@db":                                              "xxxxx@db",
		"at SECRET@db:5432 or bob:/SECRET@db:5432":                    "at xxxxx@db:5432 or xxxxx",
		"dsn=SECRET==@db:5432":                                        "dsn=xxxxx@db:5432",
		"//bob:SECRET@db.example.com":                                 "//xxxxx@db.example.com",
		"http://bob:1234 SECRET@h/":                                   "http://xxxxx@h/",
		`{"u":"http:\/\/bob:SECRET@h\/x"}`:                            `{"u":"http:\/\/xxxxx@h\/x"}`,
		"http://db/x?a=b c&d=e f&token=SECRET now":                    "http://db/x?a=xxxxx&d=xxxxx&token=xxxxx now",
		"db/api?filter[a]=1&token=SECRET":                             "db/api?filter[a]=xxxxx&token=xxxxx",
		"db/api?all&token=SECRET":                                     "db/api?xxxxx&token=xxxxx",
		`Get "http://h/?t=SECRET": refused`:                           `Get "http://h/?t=xxxxx": refused`,
		`{"e":"Get \"http://h/?t=SECRET\": no","b":1}`:                `{"e":"Get \"http://h/?t=xxxxx\": no","b":1}`,
		"try http://bob:SE CRET@h/, or (tcp://SECRET@h:1).":           "try http://xxxxx@h/, or (tcp://xxxxx@h:1).",
		`curl 'http://SE"CRET@h/#SECRET' -s`:                          `curl 'http://xxxxx@h/#xxxxx' -s`,
		"--dsn=bob:SECRET@tcp(db)/x\nGET /health?key=SECRET 1":        "--dsn=xxxxx@tcp(db)/x\nGET /health?key=xxxxx 1",
		"redis is at :SECRET@h:6379":                                  "redis is at xxxxx@h:6379",
		"https://h/b.tgz?1a2b3c4d/org/shop.rego:3: undefined":         "https://h/b.tgz?xxxxx/org/shop.rego:3: undefined",
		"https://h/b.tgz?sig=1a2b3c4d/SECRET.json":                    "https://h/b.tgz?sig=xxxxx",
		"http://h/?t=<redacted> <http://h:1>":                         "http://h/?t=xxxxx <http://h:1>",
	} {
		if want == "" {
			want = text
		}
		if got := Text(text); got != want || Text(got) != got {
			t.Errorf("%s is shown as %s, and then %s, not %s", text, got, Text(got), want)
		}
	}
}

func TestSecretsOutOfTheirURL(t *testing.T) {
	for address, text := range map[string]string{
		"http://bob:SECRET#x@host/":                     `invalid port ":SECRET" after host: prometheus`,
		"http://bob:SECRET%21@host/":                    "prometheus has SECRET!",
		"http://host/?format=prometheus&token=secretly": "prometheus has secretly",
		"http://host/?token=MySecret":                   "prometheus has mysecret and MYSECRET",
	} {
		if got := About(address, text); strings.Contains(strings.ToUpper(got), "SECRET") || !strings.Contains(got, "prometheus") {
			t.Errorf("of %s: %s", address, got)
		}
	}
}

func FuzzAPasswordIsNeverShown(f *testing.F) {
	for _, odd := range []string{"", "#", "?", "/", "@", " ", `"`, "%", ":", "@a.b/", "\x00", "://"} {
		f.Add(odd, odd)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		url := "http://bob:" + before + "SECRET" + after + "@host/"
		if shown := Target(url) + About(url, "no "+url+" here"); strings.Contains(shown, "SECRET") {
			t.Errorf("%q is shown as %q", url, shown)
		}
	})
}
