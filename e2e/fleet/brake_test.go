package fleet

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestWhatNoWatchCouldFindHarmfulNeedsAccept(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.awaitOnNode(d.add("shop", numbered(11, "s")+checked("web", listen(t)), ""), "12 synced")
	for name, test := range map[string]struct{ rule, want string }{
		"moved":  {`set.port := 1 if input.service.name == "web"`, "none of their checks, such as web"},
		"denied": {`deny contains "no team" if not input.service.meta.taem`, "newly denies 12 of"},
	} {
		d.release(name, "", test.rule)
		testenv.WantText(t, d.run(2, "fleet", "apply", name, signed, "--yes"), test.want, "nothing was changed", "--accept")
	}
	if s := d.status(); s.Pointer.Release.Digest != "" {
		t.Fatalf("it is published: %+v", s)
	}
	d.apply("moved", "--accept")
	testenv.Eventually(t, "web has moved", func() bool { return d.Client.Service(t, "web").Port == 1 })
}
