//go:build unix

package listen

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestWhichSocketIsAtAnAddress(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "run", "s"), "")
	testenv.Must(t, os.Symlink("run", filepath.Join(dir, "link")))
	tcp := func(ip string) net.Addr { return &net.TCPAddr{IP: net.ParseIP(ip), Port: 8500} }
	unix := func(name string) net.Addr { return &net.UnixAddr{Net: "unix", Name: name} }
	for _, c := range []struct {
		bound   net.Addr
		address string
		want    bool
	}{
		{tcp("127.0.0.1"), "127.0.0.1:8500", true},
		{tcp("127.0.0.1"), "localhost:8500", true},
		{tcp("::1"), "[::1]:8500", true},
		{tcp("::"), ":8500", true},
		{tcp("::"), "0.0.0.0:8500", true},
		{tcp("0.0.0.0"), "[::]:8500", true},
		{tcp("::"), "127.0.0.1:8500", false},
		{tcp("127.0.0.1"), ":8500", false},
		{tcp("127.0.0.1"), "127.0.0.2:8500", false},
		{tcp("127.0.0.1"), "127.0.0.1:8501", false},
		{tcp("127.0.0.1"), "127.0.0.1:0", false},
		{tcp("127.0.0.1"), "nonsense", false},
		{unix(dir + "/run/s"), "unix://" + dir + "/link/s", true},
		{unix(dir + "/run/s"), "unix://" + dir + "/run/other", false},
		{unix("@name"), "unix://@name", true},
		{unix("127.0.0.1:8500"), "127.0.0.1:8500", false},
	} {
		if got := isAt(c.bound, c.address); got != c.want {
			t.Errorf("%s at %s: %t", c.bound, c.address, got)
		}
	}
}

func TestAnAddressInUseNamesTheSocketsLeft(t *testing.T) {
	held, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer func() { _ = taken.Close() }()
	in := &Inherited{streams: []net.Listener{held}}
	defer in.Close()
	_, err = Settings{Address: taken.Addr().String()}.Listen("gateway", in)
	testenv.WantError(t, err, "has passed tcp "+held.Addr().String())
}

func TestAFileThatIsNoSocketIsRefused(t *testing.T) {
	file, err := os.Open(os.DevNull)
	testenv.Must(t, err)
	testenv.WantError(t, new(Inherited).add(file), "no TCP, UDP or unix socket")
}
