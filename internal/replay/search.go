package replay

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// maxLine is how much of one line is read. A longer one counts as cut off.
const maxLine = 32 << 20

const jsonString = `"(?:[^"\\]|\\.)*"`

var (
	// recordStart is how every release begins a line. Other text may come before it, such as a journal's.
	recordStart = regexp.MustCompile(`\{"format":\d+,"time":"`)
	// These read what is left of a damaged line.
	timeField = regexp.MustCompile(`"time":(` + jsonString + `)`)
	idField   = regexp.MustCompile(`"id":(` + jsonString + `)`)
	nameField = regexp.MustCompile(`"service":\{"id":(` + jsonString + `)(?:,"name":(` + jsonString + `))?`)
)

// Found is the decision that [Search] has chosen. Its Record has a Request.
type Found struct {
	Choice
	Line int
	// Unreadable is the last line after it that is cut off before its ID, or 0.
	Unreadable int
}

// search is the state of [Search].
type search struct {
	Found
	until time.Time
	// needle is in every line about the service, in lower case.
	needle []byte
	// damage says what is wrong with the chosen line, if anything is.
	damage string
	// firstAfter is the time of the first match after until.
	firstAfter time.Time
	sawRecord  bool
}

// Search streams a decision log, and returns the last decision on a service up to a time, or with zero of all.
// It passes over other output, and over damaged lines unless the one that it would choose is such.
// Messages call the log name.
func Search(ctx context.Context, name string, log io.Reader, idOrName string, until time.Time) (Found, error) {
	bare := jsontree.Raw(idOrName[strings.LastIndex(idOrName, "/")+1:])
	s := search{Found: Found{Choice: Choice{IDOrName: idOrName}}, until: until, needle: bytes.ToLower(bare[1 : len(bare)-1])}
	lines := bufio.NewReaderSize(transform.NewReader(log, unicode.BOMOverride(transform.Nop)), 64<<10)
	var line []byte
	for number := 1; ctx.Err() == nil; {
		part, err := lines.ReadSlice('\n')
		line = append(line, part[:min(len(part), maxLine-len(line))]...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil && err != io.EOF {
			return Found{}, fmt.Errorf("%s: %w", name, err)
		}
		s.readLine(number, bytes.TrimSpace(line))
		if err == io.EOF {
			return s.Found, s.conclude(name)
		}
		number, line = number+1, line[:0]
	}
	return Found{}, ctx.Err()
}

func (s *search) readLine(number int, line []byte) {
	mayMatch := bytes.Contains(bytes.ToLower(line), s.needle)
	if !mayMatch && s.sawRecord && bytes.HasSuffix(line, []byte("}")) {
		return
	}
	hasStart := recordStart.Match(line)
	if !hasStart { // a tool may have put the fields in another order
		var r Record
		if json.Unmarshal(line, &r) == nil && r.Format > 0 && r.Verdict != "" {
			s.offer(number, r, "")
		}
		return
	}
	// A write that was cut off has the next one on its line.
	for start := recordStart.FindIndex(line); start != nil; start = recordStart.FindIndex(line) {
		line = line[start[0]:]
		var r Record
		decoder := json.NewDecoder(bytes.NewReader(line))
		if decoder.Decode(&r) == nil {
			s.offer(number, r, "")
			line = line[decoder.InputOffset():]
			continue
		}
		end := len(line)
		if next := recordStart.FindIndex(line[1:]); next != nil {
			end = 1 + next[0]
		}
		s.offerDamaged(number, line[:end])
		line = line[end:]
	}
}

func (s *search) offerDamaged(number int, text []byte) {
	var r Record
	readField(text, timeField, &r.Time)
	readField(text, idField, &r.ID)
	r.Service.ID = r.ID
	readField(text, nameField, &r.Service.ID, &r.Service.Name)
	if r.ID == "" {
		s.sawRecord, s.Unreadable = true, number
		return
	}
	lacks := "the end of its request"
	if !bytes.Contains(text, []byte(`"request":{"service":`)) {
		lacks = "its request: the submission, the caller and the node"
	}
	if err := json.NewDecoder(bytes.NewReader(text)).Decode(&Record{}); errors.Is(err, io.ErrUnexpectedEOF) {
		s.offer(number, r, fmt.Sprintf("is cut off after %d bytes, and lacks %s", len(text), lacks))
	} else {
		s.offer(number, r, fmt.Sprintf("is damaged, so its request cannot be read (%s)", err))
	}
}

// readField leaves a target as it is if the text has no such value.
func readField(text []byte, field *regexp.Regexp, targets ...any) {
	if found := field.FindSubmatch(text); found != nil {
		for i, target := range targets {
			_ = json.Unmarshal(found[i+1], target)
		}
	}
}

func (s *search) offer(number int, r Record, damage string) {
	s.sawRecord = true
	if !s.until.IsZero() && r.Time.After(s.until) {
		if r.match(s.IDOrName) != noMatch && (s.firstAfter.IsZero() || r.Time.Before(s.firstAfter)) {
			s.firstAfter = r.Time
		}
	} else if s.Offer(r) {
		s.Line, s.damage, s.Unreadable = number, damage, 0
	}
}

// conclude says why the search has found nothing that can be judged again.
func (s *search) conclude(name string) error {
	r := s.Record
	switch {
	case !s.sawRecord:
		return fmt.Errorf("%s has no line of a decision log, which has one JSON object on each line and is not compressed", name)
	case r == nil && !s.firstAfter.IsZero():
		return fmt.Errorf("%s has no decision on %q by that time; the first is at %s", name, s.IDOrName, s.firstAfter.Format(time.RFC3339Nano))
	case r == nil && s.Unreadable > 0:
		return fmt.Errorf("%s has no decision on a service with the ID or the name %q; line %d is cut off before its ID", name, s.IDOrName, s.Unreadable)
	case r == nil:
		return fmt.Errorf("%s has no decision on a service with the ID or the name %q", name, s.IDOrName)
	}
	place := fmt.Sprintf("%s:%d: the decision on %q", name, s.Line, r.ScopedID().String())
	switch {
	case s.damage != "" && s.Count > 1:
		return fmt.Errorf("%s %s; --at %s takes the one before", place, s.damage, r.Time.Add(-time.Nanosecond).Format("2006-01-02T15:04:05.000000000Z07:00"))
	case s.damage != "":
		return fmt.Errorf("%s %s", place, s.damage)
	}
	if err := r.Check(); err != nil {
		return fmt.Errorf("%s %w", place, err)
	}
	return nil
}
