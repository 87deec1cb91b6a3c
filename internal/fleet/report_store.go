package fleet

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/marks"
)

const (
	// maxReportPieces bounds a report in KV, and maxWholeReport what a reader unpacks of it.
	maxReportPieces, maxWholeReport = 32, 64 << 20
	// maxText bounds the errors in a report.
	maxText = 1024
)

// Pieces says where a report is that does not fit one key: compressed, in the keys KEY/DIGEST/N.
type Pieces struct {
	Digest string `json:"digest"`
	Count  int    `json:"count"`
}

func pieceOfReport(key, digest string, n int) string { return fmt.Sprintf("%s/%s/%d", key, digest, n) }

func (f Fleet) reportKey(member, kind string) string {
	if !model.FitsPath(member) { // its node's name would keep the key from being read
		member = marks.Digest(member)
	}
	return f.Key(reports + member + "/" + kind)
}

func cut(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size-len("…")], "") + "…"
}

// encode returns the value of a report's key, and its pieces if it needs any. None is over the limit.
func (r Report) encode(limit int) (head []byte, where Pieces, pieces [][]byte) {
	r.Format, r.Error, r.Failure, r.Whole = format, cut(r.Error, maxText), cut(r.Failure, maxText), Pieces{}
	whole, _ := json.Marshal(r) // strings and numbers
	if len(whole) <= limit {
		return whole, Pieces{}, nil
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	_, _ = zipped.Write(whole) // a buffer takes all
	_ = zipped.Close()
	pieces = slices.Collect(slices.Chunk(packed.Bytes(), limit))
	if len(pieces) > maxReportPieces || len(whole) > maxWholeReport {
		tooLarge := Report{Serial: r.Serial, Release: r.Release, Error: "its report is too large; raise limits.report_size"}
		return tooLarge.encode(limit)
	}
	r.Whole = Pieces{Digest: fingerprint(packed.Bytes()), Count: len(pieces)}
	return r.shortened(limit), r.Whole, pieces
}

// shortened is for a publisher that does not read pieces. It cuts the largest list until the report fits.
// The counts stay whole, and the gravest findings go last.
func (r Report) shortened(limit int) []byte {
	r.OtherWatched, r.Critical = nil, nil
	for {
		encoded, _ := json.Marshal(r) // strings and numbers
		if len(encoded) <= limit {
			return encoded
		}
		findings, lacking, covered := bytesIn(r.Findings), bytesIn(r.Lacking), bytesIn(r.Covered)
		switch max(findings, lacking, covered, bytesIn(r.Healthy)) {
		case 0: // escapes can make a text six times as long
			r.Error, r.Failure, r.Move = cut(r.Error, maxText/4), cut(r.Failure, maxText/4), ""
			encoded, _ = json.Marshal(r)
			return encoded
		case findings:
			r.Omitted += shorten(&r.Findings)
		case lacking:
			r.Omitted += shorten(&r.Lacking)
		case covered:
			shorten(&r.Covered)
		default:
			shorten(&r.Healthy)
		}
	}
}

func bytesIn[T Covered | Violation | Watched | audit.Finding](list []T) int {
	if len(list) == 0 {
		return 0
	}
	encoded, _ := json.Marshal(list) // strings and numbers
	return len(encoded)
}

// shorten drops the last quarter of a list, and returns how many that are.
func shorten[T any](list *[]T) (dropped int) {
	kept := len(*list) * 3 / 4
	dropped, *list = len(*list)-kept, (*list)[:kept]
	return dropped
}

// writeReport replaces a report at one moment: the pieces come first, and the old ones go with the old head.
func (f Fleet) writeReport(ctx context.Context, member, kind string, r Report) error {
	key := f.reportKey(member, kind)
	head, where, pieces := r.encode(f.ReportSize)
	var ops []consulapi.Op
	if len(pieces) > 0 {
		earlier, err := f.KV.Names(ctx, key+"/")
		if err != nil {
			return err
		}
		for _, name := range earlier {
			if folder := path.Dir(name); path.Base(folder) != where.Digest && path.Base(name) == "0" {
				ops = append(ops, consulapi.Op{Verb: "delete-tree", Key: key + "/" + path.Base(folder) + "/"})
			}
		}
	}
	for n, piece := range pieces {
		if _, err := f.KV.Do(ctx, consulapi.Op{Verb: "set", Key: pieceOfReport(key, where.Digest, n), Value: piece}); err != nil {
			return err
		}
	}
	ops = append(ops[:min(len(ops), consulapi.MaxOps-1)], consulapi.Op{Verb: "set", Key: key, Value: head})
	_, err := f.KV.Do(ctx, ops...)
	return err
}

// readReport returns a zero letter if there is no such report.
func (f Fleet) readReport(ctx context.Context, member, kind string) (letter, error) {
	key := f.reportKey(member, kind)
	entries, _, err := f.KV.List(ctx, key, 0, 0)
	in := inbox{Fleet: f}
	in.take(entries)
	return in.read(key), err
}

// decodeReport finds the pieces of a report among some entries.
func decodeReport(entry consulapi.Entry, all map[string]consulapi.Entry) (r Report, _ error) {
	if err := json.Unmarshal(entry.Value, &r); err != nil || r.Format == 0 || r.Whole.Count > maxReportPieces {
		return Report{}, fmt.Errorf("%s is not a report", entry.Key)
	} else if r.Format != format {
		return Report{}, fmt.Errorf("%s has the format %d, and this registrar reads %d; upgrade it", entry.Key, r.Format, format)
	} else if r.Whole == (Pieces{}) {
		return r, nil
	}
	var packed bytes.Buffer
	for n := range r.Whole.Count {
		packed.Write(all[pieceOfReport(entry.Key, r.Whole.Digest, n)].Value)
	}
	if fingerprint(packed.Bytes()) != r.Whole.Digest {
		return Report{}, fmt.Errorf("%s lacks a piece", entry.Key)
	}
	var whole Report
	zipped, err := gzip.NewReader(&packed)
	if err != nil || json.NewDecoder(io.LimitReader(zipped, maxWholeReport)).Decode(&whole) != nil {
		return Report{}, fmt.Errorf("the pieces of %s are not a report", entry.Key)
	}
	return whole, nil
}
