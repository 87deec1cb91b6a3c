package meter

import (
	"context"
	"errors"
	"fmt"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// Validate checks the original of a module that [Instrument] has accepted. In the
// metered one, an index past the original's functions or globals would name the meter's.
func Validate(ctx context.Context, module []byte) (err error) {
	defer func() {
		if failure := recover(); failure != nil { // ours, or one in wazero's decoder
			err = fmt.Errorf("%v", failure)
		}
	}()
	sections := split(module)
	checkLengths(sections)
	r := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter().WithCoreFeatures(api.CoreFeaturesV2))
	_, err = r.CompileModule(ctx, join(sections))
	return errors.Join(err, r.Close(ctx))
}

// checkLengths walks the sections that Instrument only copies. wazero allocates
// what a length says before it reads on, so one wrong byte could end the process.
func checkLengths(sections map[byte][]byte) {
	for id, entry := range map[byte]func(*reader){typeSection: (*reader).functionType, elementSection: (*reader).element, dataSection: (*reader).segment} {
		r := &reader{data: sections[id]}
		for range r.count() {
			entry(r)
		}
	}
}

func (r *reader) functionType() {
	if form := r.byte(); form != 0x60 {
		fail("type 0x%02x is not part of WebAssembly 2.0", form)
	}
	r.valueTypes()
	r.valueTypes()
}

func (r *reader) element() {
	const inactive, explicit, expressions = 1, 2, 4
	flags := r.u32()
	if flags&inactive == 0 {
		r.placement(flags&explicit != 0)
	}
	switch {
	case flags&(inactive|explicit) == 0:
	case flags&expressions != 0:
		r.valueType()
	default:
		r.byte()
	}
	for range r.count() {
		if flags&expressions != 0 {
			r.expression()
		} else {
			r.u32()
		}
	}
}

func (r *reader) segment() {
	if flags := r.u32(); flags != 1 {
		r.placement(flags == 2)
	}
	r.sized()
}

// placement passes over the table or memory, and the offset, of an active segment.
func (r *reader) placement(indexed bool) {
	if indexed {
		r.u32()
	}
	r.expression()
}

func (r *reader) expression() {
	for op := byte(0); op != opEnd; {
		op, _ = r.instruction()
	}
}
