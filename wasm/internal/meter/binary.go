package meter

import (
	"encoding/binary"
	"math"
)

// reader reads the binary format, and fails at the end of its data.
type reader struct {
	data []byte
	at   int
}

func (r *reader) more() bool { return r.at < len(r.data) }

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.data)-r.at {
		fail("it is cut off")
	}
	r.at += n
	return r.data[r.at-n : r.at]
}

func (r *reader) byte() byte { return r.take(1)[0] }

func (r *reader) u32() uint32 {
	value, n := binary.Uvarint(r.data[r.at:])
	if n <= 0 || value > math.MaxUint32 {
		fail("it holds a malformed number")
	}
	r.at += n
	return uint32(value)
}

// skipNumber passes over one LEB128 number of either sign.
func (r *reader) skipNumber() {
	for r.byte()&0x80 != 0 {
	}
}

func (r *reader) sized() []byte { return r.take(int(r.u32())) }

// count reads the length of a vector. An absent section is an empty vector.
func (r *reader) count() uint32 {
	if len(r.data) == 0 {
		return 0
	}
	n := r.u32()
	if int64(n) > int64(len(r.data)-r.at) {
		fail("it is cut off")
	}
	return n
}

// valueType refuses the types of later versions. They take more than one byte,
// so the meter and the engine would disagree on where an instruction starts.
func (r *reader) valueType() byte {
	t := r.byte()
	if (t < 0x7b || t > i32) && t != funcref && t != 0x6f {
		fail("type 0x%02x is not part of WebAssembly 2.0", t)
	}
	return t
}

func (r *reader) valueTypes() {
	for range r.count() {
		r.valueType()
	}
}

func (r *reader) limits() (low, high uint32) {
	switch flags := r.byte(); flags {
	case 0:
		return r.u32(), math.MaxUint32
	case 1:
		return r.u32(), r.u32()
	default:
		fail("shared and 64-bit limits are not part of WebAssembly 2.0")
		return 0, 0
	}
}

func count(section []byte) uint32 { return (&reader{data: section}).count() }

// extend returns a vector with items added to its end.
func extend(vector []byte, items ...[]byte) []byte {
	r := &reader{data: vector}
	out := uleb(nil, r.count()+uint32(len(items)))
	out = append(out, vector[r.at:]...)
	for _, item := range items {
		out = append(out, item...)
	}
	return out
}

func uleb(out []byte, n uint32) []byte { return binary.AppendUvarint(out, uint64(n)) }

func sized(content []byte) []byte { return append(uleb(nil, uint32(len(content))), content...) }

// putFixed writes n as a five-byte LEB128, which is valid signed or unsigned.
func putFixed(out []byte, n int) {
	for i := range 4 {
		out[i], n = byte(n&0x7f|0x80), n>>7
	}
	out[4] = byte(n)
}
