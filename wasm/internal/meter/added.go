package meter

import "slices"

// Instructions of the added functions.
const (
	opBr, opElse, opLocalSet, opMemorySize          = 0x0c, 0x05, 0x21, 0x3f
	opI32GtU, opI64GtS, opI64LeU                    = 0x4b, 0x55, 0x58
	opI32Add, opI32Sub, opI32And, opI32Or, opI64Shl = 0x6a, 0x6b, 0x71, 0x72, 0x86
)

// The types of the added functions, in the order of [additions.functions].
var addedTypes = [][]byte{{0x60, 0, 0}, {0x60, 1, i32, 1, i32}, {0x60, 3, i32, i32, i32, 0}, {0x60, 3, i32, i32, i32, 0}}

// functions returns the bodies of yield, charge, fill and copy.
func (a *additions) functions() [][]byte {
	return [][]byte{sized(a.yieldBody()), sized(a.chargeBody()), sized(a.fillBody()), sized(a.copyBody())}
}

// yieldBody is: memory.grow(0); if stop || stack > MaxStack { trap }; counter = quantum.
func (a *additions) yieldBody() []byte {
	out := []byte{0, opI32Const, 0, opMemoryGrow, 0, opDrop}
	out = uleb(append(out, opGlobalGet), a.stop)
	out = constant(uleb(append(out, opGlobalGet), a.stack), opI64Const, MaxStack)
	out = constant(append(out, opI64GtS, opI32Or, opIf, emptyBlock, opUnreachable, opEnd), opI64Const, quantum)
	return append(uleb(append(out, opGlobalSet), a.counter), opEnd)
}

// chargeBody charges for a bulk instruction's length, and leaves it on the stack.
func (a *additions) chargeBody() []byte {
	out := uleb([]byte{0, opGlobalGet}, a.counter)
	out = a.subtractAndYield(append(out, opLocalGet, 0, opI64ExtendU))
	return append(out, opLocalGet, 0, opEnd)
}

// The parameters of fill and copy. For fill, from is the value.
const to, from, length = 0, 1, 2

var (
	memoryFill = []byte{opMisc, 11, 0}
	memoryCopy = []byte{opMisc, 10, 0, 0}
	onePiece   = constant(nil, opI32Const, quantum)
)

func (a *additions) fillBody() []byte {
	return a.inPieces(memoryFill, fits(to), slices.Concat(get(to), get(from), onePiece, memoryFill, step(to, opI32Add)))
}

// copyBody goes backwards when the target is the higher, since the two may overlap.
func (a *additions) copyBody() []byte {
	lastPiece := func(p byte) []byte {
		return slices.Concat(get(p), get(length), []byte{opI32Add}, onePiece, []byte{opI32Sub})
	}
	return a.inPieces(memoryCopy, slices.Concat(fits(to), fits(from), []byte{opI32And}), slices.Concat(
		get(to), get(from), []byte{opI32GtU, opIf, emptyBlock},
		lastPiece(to), lastPiece(from), onePiece, memoryCopy,
		[]byte{opElse},
		get(to), get(from), onePiece, memoryCopy, step(to, opI32Add), step(from, opI32Add),
		[]byte{opEnd}))
}

// inPieces is the body of a function that does what instruction does, a quantum
// at a time. Out of range, it leaves all to the instruction, which traps at once.
//
//	for length > quantum && inRange { piece; length -= quantum; yield() }
//	instruction(to, from, charge(length))
func (a *additions) inPieces(instruction, inRange, piece []byte) []byte {
	return slices.Concat(
		[]byte{0, opLoop, emptyBlock}, get(length), onePiece, []byte{opI32GtU, opIf, emptyBlock}, inRange, []byte{opIf, emptyBlock},
		piece, step(length, opI32Sub), uleb([]byte{opCall}, a.yield), []byte{opBr, 2, opEnd, opEnd, opEnd},
		get(to), get(from), get(length), uleb([]byte{opCall}, a.charge), instruction, []byte{opEnd})
}

func get(local byte) []byte { return []byte{opLocalGet, local} }

// step is: local = local op quantum.
func step(local, op byte) []byte {
	return slices.Concat(get(local), onePiece, []byte{op, opLocalSet, local})
}

// fits is: local + length <= the memory's size in bytes.
func fits(local byte) []byte {
	return []byte{opLocalGet, local, opI64ExtendU, opLocalGet, length, opI64ExtendU, opI64Add, opMemorySize, 0, opI64ExtendU, opI64Const, 16, opI64Shl, opI64LeU}
}
