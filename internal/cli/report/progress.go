package report

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/support/outbox"
)

const (
	barWidth = 30
	// barDelay keeps the bar out of a short job, and barRate from flickering.
	barDelay, barRate = 300 * time.Millisecond, 50 * time.Millisecond
)

// ProgressBar draws on a terminal, and does nothing anywhere else.
type ProgressBar struct {
	w     io.Writer
	next  time.Time
	shown bool
	// drawing keeps a paused terminal from holding up the engine's other observers.
	drawing outbox.Outbox
}

// NewProgressBar returns a bar that must be cleared.
func NewProgressBar(w io.Writer) *ProgressBar {
	if !isTerminal(w) {
		w = io.Discard
	}
	return &ProgressBar{w: w, next: time.Now().Add(barDelay)}
}

// Update shows that done of total writes have been made.
func (b *ProgressBar) Update(done, total int) {
	if _, isBusy := b.drawing.Busy(); isBusy || time.Now().Before(b.next) {
		return
	}
	b.next, b.shown = time.Now().Add(barRate), true
	b.drawing.Post(func() {
		_, _ = fmt.Fprintf(b.w, "\r[%-*s] %d/%d", barWidth, strings.Repeat("=", barWidth*done/total), done, total)
	})
}

// Clear removes the bar.
func (b *ProgressBar) Clear() {
	if b.shown {
		_ = b.drawing.Flush(context.Background()) // it fails only with its context
		_, _ = io.WriteString(b.w, "\r\x1b[K")
	}
}
