package meter

// Work is counted in bytes: of code that may run, and of memory or table entries
// that a bulk instruction touches. Neither takes much over a nanosecond each.
const (
	quantum = 1 << 20
	// freeTail is how much code may follow a call without being charged again.
	freeTail = 24
	// maxLocals is the limit of the web's engines. It bounds the compiler's work.
	maxLocals = 50_000
)

const (
	i32, i64, emptyBlock = 0x7f, 0x7e, 0x40

	opUnreachable, opBlock, opLoop, opIf, opEnd = 0x00, 0x02, 0x03, 0x04, 0x0b
	opCall, opCallIndirect, opDrop              = 0x10, 0x11, 0x1a
	opLocalGet, opGlobalGet, opGlobalSet        = 0x20, 0x23, 0x24
	opMemoryGrow, opI32Const, opI64Const        = 0x40, 0x41, 0x42
	opI64LtS, opI64Sub, opI64ExtendU            = 0x53, 0x7d, 0xad
	opMisc, opVector                            = 0xfc, 0xfd
)

// additions are the indices of what Instrument adds.
type additions struct{ counter, stop, yield, charge uint32 }

func (a additions) meterBodies(section []byte) []byte {
	r := &reader{data: section}
	n := r.count()
	out := uleb(make([]byte, 0, len(section)*3/2), n)
	var body []byte
	for range n {
		body = a.meterBody(body[:0], r.sized())
		out = append(uleb(out, uint32(len(body))), body...)
	}
	return out
}

// meterBody charges for code wherever it can start to repeat: a function's whole
// body on entry, a loop's on each turn, and the rest of the function after a
// call, because a deep recursion does that work on its way back.
func (a additions) meterBody(out, body []byte) []byte {
	r := &reader{data: body}
	var locals int64
	for range r.count() {
		locals += int64(r.u32())
		r.byte()
	}
	if locals > maxLocals {
		fail("a function has more than %d locals", maxLocals)
	}
	out, _ = a.tick(append(out, body[:r.at]...), len(body)+int(locals))

	// A loop's cost is known at its end; costAt is 0 for other blocks.
	type block struct{ start, costAt int }
	var open []block
	for r.more() {
		start := r.at
		op, bulk := r.instruction()
		if bulk {
			out = uleb(append(out, opCall), a.charge)
		}
		out = append(out, body[start:r.at]...)

		switch op {
		case opBlock, opIf:
			open = append(open, block{})
		case opLoop:
			var costAt int
			out, costAt = a.tick(out, 0)
			open = append(open, block{start, costAt})
		case opEnd:
			if len(open) > 0 {
				if b := open[len(open)-1]; b.costAt != 0 {
					putFixed(out[b.costAt:], r.at-b.start)
				}
				open = open[:len(open)-1]
			}
		case opCall, opCallIndirect:
			if rest := len(body) - r.at; rest > freeTail {
				out, _ = a.tick(out, rest)
			}
		}
	}
	return out
}

// tick emits: counter -= cost; if counter < 0 { yield() }.
func (a additions) tick(out []byte, cost int) (_ []byte, costAt int) {
	out = append(uleb(append(out, opGlobalGet), a.counter), opI64Const)
	costAt = len(out)
	out = append(out, 0, 0, 0, 0, 0)
	putFixed(out[costAt:], cost)
	return a.subtractAndYield(out), costAt
}

func (a additions) subtractAndYield(out []byte) []byte {
	out = uleb(append(out, opI64Sub, opGlobalSet), a.counter)
	out = uleb(append(out, opGlobalGet), a.counter)
	out = uleb(append(out, opI64Const, 0, opI64LtS, opIf, emptyBlock, opCall), a.yield)
	return append(out, opEnd)
}

// yieldBody is: memory.grow(0); if stop { trap }; counter = quantum.
func (a additions) yieldBody() []byte {
	out := []byte{0, opI32Const, 0, opMemoryGrow, 0, opDrop}
	out = uleb(append(out, opGlobalGet), a.stop)
	out = append(out, opIf, emptyBlock, opUnreachable, opEnd, opI64Const, 0, 0, 0, 0, 0)
	putFixed(out[len(out)-5:], quantum)
	return append(uleb(append(out, opGlobalSet), a.counter), opEnd)
}

// chargeBody charges for a bulk instruction's length, and leaves it on the stack.
func (a additions) chargeBody() []byte {
	out := uleb([]byte{0, opGlobalGet}, a.counter)
	out = a.subtractAndYield(append(out, opLocalGet, 0, opI64ExtendU))
	return append(out, opLocalGet, 0, opEnd)
}
