package meter

// instruction passes over one instruction. A bulk one takes a length from the
// top of the stack.
func (r *reader) instruction() (op byte, bulk bool) {
	op = r.byte()
	switch {
	case op <= 0x01, op == 0x05, op == opEnd, op == 0x0f, op == opDrop, op == 0x1b, op >= 0x45 && op <= 0xc4, op == 0xd1:
		// control, parametric and numeric instructions without immediates
	case op >= opBlock && op <= opIf:
		r.blockType()
	case op == 0x0c, op == 0x0d, op == opCall, op >= opLocalGet && op <= 0x26, op >= 0x3f && op <= opI64Const, op == opRefFunc:
		r.skipNumber() // an index or an integer
	case op == 0xd0:
		r.valueType() // ref.null
	case op == opCallIndirect, op >= 0x28 && op <= 0x3e:
		r.skipNumbers(2) // two indices, or an alignment and an offset
	case op == 0x0e:
		r.skipNumbers(int(r.count()) + 1) // br_table
	case op == 0x1c:
		r.valueTypes() // typed select
	case op == 0x43:
		r.take(4) // f32.const
	case op == 0x44:
		r.take(8) // f64.const
	case op == opMisc:
		bulk = r.miscInstruction()
	case op == opVector:
		r.vectorInstruction()
	default:
		fail("instruction 0x%02x is not part of WebAssembly 2.0", op)
	}
	return op, bulk
}

// blockType passes over nothing, a value type or a type's index.
func (r *reader) blockType() {
	if r.more() && r.data[r.at] > emptyBlock && r.data[r.at] < 0x80 {
		r.valueType()
		return
	}
	r.skipNumber()
	if r.data[r.at-1] > emptyBlock {
		fail("it holds a malformed block type")
	}
}

// opcode reads the second part of a prefixed instruction. wazero reads one that
// is padded as several instructions, among which a loop could hide from the meter.
func (r *reader) opcode() uint32 {
	start := r.at
	op := r.u32()
	if r.at-start > 1 && r.data[r.at-1] == 0 {
		fail("it holds a padded opcode, which the engine would misread")
	}
	return op
}

func (r *reader) skipNumbers(n int) {
	for range n {
		r.skipNumber()
	}
}

func (r *reader) miscInstruction() (bulk bool) {
	switch op := r.opcode(); op {
	case 0, 1, 2, 3, 4, 5, 6, 7: // saturating truncation
	case 9, 13, 16: // data.drop, elem.drop, table.size
		r.skipNumber()
	case 11, 15, 17: // memory.fill, table.grow, table.fill
		r.skipNumber()
		return true
	case 8, 10, 12, 14: // memory.init, memory.copy, table.init, table.copy
		r.skipNumbers(2)
		return true
	default:
		fail("instruction 0xfc %d is not part of WebAssembly 2.0", op)
	}
	return false
}

func (r *reader) vectorInstruction() {
	switch op := r.opcode(); {
	case op <= 11, op == 92, op == 93: // loads and stores
		r.skipNumbers(2)
	case op == 12, op == 13: // v128.const, i8x16.shuffle
		r.take(16)
	case op >= 21 && op <= 34: // extract or replace a lane
		r.byte()
	case op >= 84 && op <= 91: // load or store a lane
		r.skipNumbers(2)
		r.byte()
	case op > 255:
		fail("instruction 0xfd %d is not part of WebAssembly 2.0", op)
	}
}
