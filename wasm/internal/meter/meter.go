// Package meter rewrites a WebAssembly 2.0 module so that its host can stop it.
//
// The rewritten code counts the work that it does. After every quantum it runs
// memory.grow 0, which in wazero returns to Go and so lets the scheduler and the
// garbage collector run, and then traps if the host has set the stop global.
//
// Everything is appended to its index space, so no index moves. A module that is
// valid before the rewrite therefore cannot name what was added; the caller must
// [Validate] the original.
package meter

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// What the rewritten module exports.
const (
	// StopGlobal is a mutable i32. Once it is not zero, running code traps.
	StopGlobal = exportPrefix + "stop"
	// StackGlobal is an i64: the size of the functions that wait for a call. Code
	// traps soon after it passes MaxStack.
	StackGlobal = exportPrefix + "stack"
	// StartFunction is the module's start function, if it had one. The host must
	// call it: instantiation no longer does, since nothing could stop it then.
	StartFunction = exportPrefix + "start"

	exportPrefix = "registrar_meter_"
)

// maxTableElements bounds all of a module's tables together. Tables live outside
// the memory limit.
const maxTableElements = 1 << 20

// MaxStack bounds recursion, in bytes of code. The stack is outside the memory limit too.
const MaxStack = 16 << 20

const (
	typeSection, importSection, functionSection, tableSection = 1, 2, 3, 4
	memorySection, globalSection, exportSection, startSection = 5, 6, 7, 8
	elementSection, codeSection, dataSection                  = 9, 10, 11
)

// sectionOrder differs from the order of IDs in that the data count precedes the code.
var sectionOrder = []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11}

var header = []byte("\x00asm\x01\x00\x00\x00")

// Instrument returns the metered form of a module, which must have a memory.
func Instrument(module []byte) (metered []byte, err error) {
	defer recoverMalformed(&err)
	sections := split(module)
	functions, memories := countImports(sections[importSection])
	if memories+count(sections[memorySection]) == 0 {
		return nil, errors.New("it has no memory")
	}
	types := count(sections[typeSection])
	added := newAdditions(functions+count(sections[functionSection]), count(sections[globalSection]))

	sections[typeSection] = extend(sections[typeSection], addedTypes...)
	for i := range addedTypes {
		sections[functionSection] = extend(sections[functionSection], uleb(nil, types+uint32(i)))
	}
	sections[codeSection] = extend(added.meterBodies(sections[codeSection]), added.functions()...)
	sections[globalSection] = extend(sections[globalSection], added.globals...)
	sections[exportSection] = added.exports(sections[exportSection], sections[startSection])
	sections[tableSection] = capTables(sections[tableSection])
	delete(sections, startSection)
	return join(sections), nil
}

// split returns the sections by ID. Custom ones are dropped: nothing reads them,
// and debug information would point at the wrong code.
func split(module []byte) map[byte][]byte {
	if !bytes.HasPrefix(module, header) {
		fail("it is not a WebAssembly module")
	}
	sections, next := map[byte][]byte{}, 0
	for r := (&reader{data: module, at: len(header)}); r.more(); {
		id, content := r.byte(), r.sized()
		switch place := bytes.IndexByte(sectionOrder, id); {
		case id == 0:
		case place < 0:
			fail("section %d is not part of WebAssembly 2.0", id)
		case place < next || len(content) == 0:
			fail("section %d is empty or out of order", id)
		default:
			sections[id], next = content, place+1
		}
	}
	return sections
}

func join(sections map[byte][]byte) []byte {
	module := bytes.Clone(header)
	for _, id := range sectionOrder {
		if content := sections[id]; len(content) > 0 {
			module = append(uleb(append(module, id), uint32(len(content))), content...)
		}
	}
	return module
}

func countImports(section []byte) (functions, memories uint32) {
	r := &reader{data: section}
	for range r.count() {
		from, name := r.sized(), r.sized()
		switch kind := r.byte(); kind {
		case 0:
			r.u32()
			functions++
		case 1:
			fail("it imports the table %s.%s, and must bring its own", from, name)
		case 2:
			r.limits()
			memories++
		case 3:
			fail("it imports the global %s.%s, and must bring its own", from, name)
		default:
			fail("import kind %d is not part of WebAssembly 2.0", kind)
		}
	}
	return functions, memories
}

func (a *additions) exports(section, start []byte) []byte {
	r := &reader{data: section}
	for range r.count() {
		if name := string(r.sized()); strings.HasPrefix(name, exportPrefix) {
			fail("the export %q uses a reserved name", name)
		}
		r.byte()
		r.u32()
	}
	section = extend(section, uleb(append(sized([]byte(StopGlobal)), 3), a.stop), uleb(append(sized([]byte(StackGlobal)), 3), a.stack))
	if start != nil {
		section = extend(section, uleb(append(sized([]byte(StartFunction)), 0), (&reader{data: start}).u32()))
	}
	return section
}

// capTables shares the room that the declared sizes leave among the tables.
func capTables(section []byte) []byte {
	type table struct {
		kind     byte
		min, max uint32
	}
	var tables []table
	room := int64(maxTableElements)
	r := &reader{data: section}
	for range r.count() {
		t := table{kind: r.valueType()}
		t.min, t.max = r.limits()
		tables, room = append(tables, t), room-int64(t.min)
	}
	if room < 0 {
		fail("its tables hold more than the limit of %d elements", maxTableElements)
	}
	var capped [][]byte
	for _, t := range tables {
		capped = append(capped, uleb(uleb([]byte{t.kind, 1}, t.min), min(t.max, t.min+uint32(room)/uint32(len(tables)))))
	}
	if len(capped) == 0 {
		return nil
	}
	return extend(nil, capped...)
}

// malformed is the panic with which parsing gives up.
type malformed string

func fail(format string, args ...any) { panic(malformed(fmt.Sprintf(format, args...))) }

func recoverMalformed(err *error) {
	switch failure := recover().(type) {
	case nil:
	case malformed:
		*err = errors.New(string(failure))
	default:
		panic(failure)
	}
}
