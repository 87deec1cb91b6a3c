package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet/release"
)

// pieceSize leaves room for base64 within Consul's limit on a transaction.
const pieceSize = 256 << 10

// Download gets what an https:// URL serves.
type Download func(ctx context.Context, url string) ([]byte, error)

func (f Fleet) pieceKey(digest string, n int) string {
	return f.Key(fmt.Sprintf("%s%s/%04d", releases, digest, n))
}

// Fetch returns the archive of a release, which it has checked against the digest.
func (f Fleet) Fetch(ctx context.Context, ref Ref, download Download) (archive []byte, err error) {
	if ref.URL != "" {
		archive, err = download(ctx, ref.URL)
	} else {
		archive, err = f.readPieces(ctx, ref)
	}
	if err == nil && release.Digest(archive) != ref.Digest {
		err = fmt.Errorf("what is stored for it has the digest %s", Short(release.Digest(archive)))
	}
	if err != nil {
		return nil, fmt.Errorf("release %s cannot be fetched: %w", Short(ref.Digest), err)
	}
	return archive, nil
}

func (f Fleet) checkSize(size int) error {
	if size > f.ReleaseSize {
		return fmt.Errorf("the release is %d bytes; the limit (limits.release_size) is %d. Serve it yourself, and give --url", size, f.ReleaseSize)
	}
	return nil
}

func (f Fleet) readPieces(ctx context.Context, ref Ref) (archive []byte, _ error) {
	if err := f.checkSize(ref.Size); err != nil {
		return nil, err
	}
	for n := 0; n*pieceSize < ref.Size; n++ {
		piece, err := f.KV.Get(ctx, f.pieceKey(ref.Digest, n))
		if err != nil {
			return nil, err
		} else if piece.Key == "" {
			return nil, fmt.Errorf("the key %s is missing; apply the release again", f.pieceKey(ref.Digest, n))
		}
		archive = append(archive, piece.Value...)
	}
	return archive, nil
}

// upload stores a release unless it is there and whole.
func (f Fleet) upload(ctx context.Context, ref Ref, archive []byte) error {
	if _, err := f.Fetch(ctx, ref, nil); err == nil {
		return nil
	}
	if err := f.checkSize(ref.Size); err != nil {
		return err
	}
	for n, piece := range slices.Collect(slices.Chunk(archive, pieceSize)) {
		if _, err := f.KV.Do(ctx, consulapi.Op{Verb: "set", Key: f.pieceKey(ref.Digest, n), Value: piece}); err != nil {
			return fmt.Errorf("storing the release: %w", err)
		}
	}
	return nil
}

// removalsOfAllBut returns the operations that delete every other release.
func (f Fleet) removalsOfAllBut(ctx context.Context, kept []Ref) (ops []consulapi.Op, _ error) {
	names, err := f.KV.Names(ctx, f.Key(releases))
	for _, name := range names {
		digest, _, _ := strings.Cut(strings.TrimPrefix(name, f.Key(releases)), "/")
		if !slices.ContainsFunc(kept, func(r Ref) bool { return r.Digest == digest }) && len(ops) < consulapi.MaxOps/2 {
			ops, kept = append(ops, consulapi.Op{Verb: "delete-tree", Key: f.Key(releases + digest + "/")}), append(kept, Ref{Digest: digest})
		}
	}
	return ops, err
}
