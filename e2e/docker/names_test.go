//go:build linux

package docker

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// serveImage starts a registry with the files of the lab's image, and returns a reference by digest.
// Docker knows an image by a digest only if it has come from a registry.
func (l *lab) serveImage(repository string) string {
	const manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	blobs := map[string][]byte{}
	add := func(content string) (digest string, size int) {
		digest = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
		blobs[digest] = []byte(content)
		return digest, len(content)
	}
	layer, layerSize := add(testenv.Run(l, l.dir, l.env, "tar", "-C", "image", "-c", "."))
	config, configSize := add(fmt.Sprintf(`{"architecture": %q, "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, layer))
	manifest, _ := add(fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q,
		"config": {"mediaType": "application/vnd.docker.container.image.v1+json", "digest": %q, "size": %d},
		"layers": [{"mediaType": "application/vnd.docker.image.rootfs.diff.tar.gzip", "digest": %q, "size": %d}]}`,
		manifestType, config, configSize, layer, layerSize))
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", manifestType)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(blobs[path.Base(r.URL.Path)]))
	}))
	l.Cleanup(registry.Close)
	return registry.Listener.Addr().String() + "/" + repository + "@" + manifest
}

func TestAnImageGivesItsNameHoweverItIsReferredTo(t *testing.T) {
	l := newLab(t)
	id := l.docker("image inspect --format {{.Id}} box")
	for i, image := range []string{l.serveImage("shop/nginx"), id, id[len("sha256:"):][:12]} {
		l.docker(fmt.Sprintf("run --detach --publish 127.0.0.1:1808%d:80 %s httpd -f -p 80", i, image))
	}
	l.startRegistrar("--docker")
	l.awaitServices("box:18081", "box:18082", "nginx:18080")
}
