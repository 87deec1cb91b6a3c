package meter

import "encoding/binary"

// Work is counted in bytes: of code that may run, and of memory or table entries
// that a bulk instruction touches. Neither takes much over a nanosecond each.
const (
	quantum = 1 << 18
	// frameCost is what a call adds to the stack count beyond its function's size.
	frameCost = 256
	// maxLocals is the limit of the web's engines. It bounds the compiler's work.
	maxLocals = 50_000
)

const (
	i32, i64, funcref, emptyBlock = 0x7f, 0x7e, 0x70, 0x40

	opUnreachable, opBlock, opLoop, opIf, opEnd = 0x00, 0x02, 0x03, 0x04, 0x0b
	opCall, opCallIndirect, opDrop              = 0x10, 0x11, 0x1a
	opLocalGet, opGlobalGet, opGlobalSet        = 0x20, 0x23, 0x24
	opMemoryGrow, opI32Const, opI64Const        = 0x40, 0x41, 0x42
	opI64LtS, opI64Add, opI64Sub, opI64ExtendU  = 0x53, 0x7c, 0x7d, 0xad
	opRefFunc, opMisc, opVector                 = 0xd2, 0xfc, 0xfd
)

// additions are what Instrument adds.
type additions struct {
	counter, stop, stack      uint32 // globals
	yield, charge, fill, copy uint32 // functions
	// globals holds the definitions of the added globals, of which counter is the first.
	globals [][]byte
	// references maps a function to the global that holds a reference to it.
	references map[uint32]uint32
	// spareLocals bounds the locals of all functions: a few bytes declare thousands.
	spareLocals int64
}

func newAdditions(functions, globals uint32) *additions {
	mutable := func(kind, constant byte) []byte { return []byte{kind, 1, constant, 0, opEnd} }
	return &additions{
		counter: globals, stop: globals + 1, stack: globals + 2,
		yield: functions, charge: functions + 1, fill: functions + 2, copy: functions + 3,
		globals:    [][]byte{mutable(i64, opI64Const), mutable(i32, opI32Const), mutable(i64, opI64Const)},
		references: map[uint32]uint32{},
	}
}

func (a *additions) meterBodies(section []byte) []byte {
	r := &reader{data: section}
	n := r.count()
	a.spareLocals = 20*maxLocals + int64(len(section))
	out := uleb(make([]byte, 0, len(section)*3/2), n)
	var body []byte
	for range n {
		body = a.meterBody(body[:0], r.sized())
		out = append(uleb(out, uint32(len(body))), body...)
	}
	return out
}

// meterBody charges for code wherever it can start to repeat: a function's whole
// body on entry, and a loop's on each turn. While a function waits for a call it
// is on the stack count, which so bounds both the native stack and the work that
// a recursion can do on its way back.
func (a *additions) meterBody(out, body []byte) []byte {
	r := &reader{data: body}
	size := len(body) + a.countLocals(r)
	out, _ = a.tick(append(out, body[:r.at]...), size)

	// A loop's cost is known at its end; costAt is 0 for other blocks.
	type block struct{ start, costAt int }
	var open []block
	for r.more() {
		start := r.at
		op, bulk := r.instruction()
		instruction := body[start:r.at]
		switch {
		case bulk && instruction[1] == memoryFill[1]:
			out = uleb(append(out, opCall), a.fill)
		case bulk && instruction[1] == memoryCopy[1]:
			out = uleb(append(out, opCall), a.copy)
		case bulk:
			out = append(uleb(append(out, opCall), a.charge), instruction...)
		case op == opCall || op == opCallIndirect:
			out = a.moveStack(append(a.moveStack(out, opI64Add, size), instruction...), opI64Sub, size)
		case op == opRefFunc:
			out = uleb(append(out, opGlobalGet), a.reference(instruction[1:]))
		default:
			out = append(out, instruction...)
		}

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
		}
	}
	return out
}

func (a *additions) countLocals(r *reader) int {
	var locals int64
	for range r.count() {
		locals += int64(r.u32())
		r.valueType()
	}
	a.spareLocals -= locals
	if locals > maxLocals || a.spareLocals < 0 {
		fail("it declares too many locals; the limit is %d for a function", maxLocals)
	}
	return int(locals)
}

// reference returns a global to read in place of ref.func, for which wazero
// allocates host memory each time, and keeps it as long as the instance.
func (a *additions) reference(index []byte) uint32 {
	function := (&reader{data: index}).u32()
	if _, known := a.references[function]; !known {
		a.references[function] = a.counter + uint32(len(a.globals))
		a.globals = append(a.globals, append(uleb([]byte{funcref, 0, opRefFunc}, function), opEnd))
	}
	return a.references[function]
}

// moveStack emits: stack = stack op (size + frameCost).
func (a *additions) moveStack(out []byte, op byte, size int) []byte {
	out = constant(uleb(append(out, opGlobalGet), a.stack), opI64Const, size+frameCost)
	return uleb(append(out, op, opGlobalSet), a.stack)
}

// constant emits an i32.const or i64.const that is not negative.
func constant(out []byte, op byte, n int) []byte {
	out = binary.AppendUvarint(append(out, op), uint64(n))
	if last := len(out) - 1; out[last]&0x40 != 0 { // it would read as the sign
		out[last] |= 0x80
		out = append(out, 0)
	}
	return out
}

// tick emits: counter -= cost; if counter < 0 { yield() }.
func (a *additions) tick(out []byte, cost int) (_ []byte, costAt int) {
	out = append(uleb(append(out, opGlobalGet), a.counter), opI64Const)
	costAt = len(out)
	out = append(out, 0, 0, 0, 0, 0)
	putFixed(out[costAt:], cost)
	return a.subtractAndYield(out), costAt
}

func (a *additions) subtractAndYield(out []byte) []byte {
	out = uleb(append(out, opI64Sub, opGlobalSet), a.counter)
	out = uleb(append(out, opGlobalGet), a.counter)
	out = uleb(append(out, opI64Const, 0, opI64LtS, opIf, emptyBlock, opCall), a.yield)
	return append(out, opEnd)
}
