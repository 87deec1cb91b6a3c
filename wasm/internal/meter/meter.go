// Package meter rewrites a WebAssembly 2.0 module so that its host can stop it.
//
// The rewritten code counts the work that it does. After every quantum it runs
// memory.grow 0, which in wazero returns to Go and so lets the scheduler and the
// garbage collector run, and then traps if the host has set the stop global.
//
// Everything is appended to its index space, so no index moves. A module that is
// valid before the rewrite therefore cannot name what was added; the caller must
// validate the original.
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
	// StartFunction is the module's start function, if it had one. The host must
	// call it: instantiation no longer does, since nothing could stop it then.
	StartFunction = exportPrefix + "start"

	exportPrefix = "registrar_meter_"
)

// MaxTableElements bounds all of a module's tables together. Tables live outside
// the memory limit.
const MaxTableElements = 1 << 20

const (
	typeSection, importSection, functionSection, tableSection = 1, 2, 3, 4
	memorySection, globalSection, exportSection, startSection = 5, 6, 7, 8
	codeSection                                               = 10
)

// sectionOrder differs from the order of IDs in that the data count precedes the code.
var sectionOrder = []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11}

var header = []byte("\x00asm\x01\x00\x00\x00")

// Instrument returns the metered form of a module, which must have a memory.
func Instrument(module []byte) (metered []byte, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case malformed:
			err = errors.New(string(failure))
		default:
			panic(failure)
		}
	}()
	if !bytes.HasPrefix(module, header) {
		return nil, errors.New("it is not a WebAssembly module")
	}
	sections, names := split(module)

	functions, globals, memories := countImports(sections[importSection])
	if memories+count(sections[memorySection]) == 0 {
		return nil, errors.New("it has no memory")
	}
	types := count(sections[typeSection])
	functions += count(sections[functionSection])
	globals += count(sections[globalSection])
	added := additions{counter: globals, stop: globals + 1, yield: functions, charge: functions + 1}

	sections[typeSection] = extend(sections[typeSection], []byte{0x60, 0, 0}, []byte{0x60, 1, i32, 1, i32})
	sections[functionSection] = extend(sections[functionSection], uleb(nil, types), uleb(nil, types+1))
	sections[globalSection] = extend(sections[globalSection], []byte{i64, 1, opI64Const, 0, opEnd}, []byte{i32, 1, opI32Const, 0, opEnd})
	sections[exportSection] = addExports(sections[exportSection], sections[startSection], added.stop)
	sections[codeSection] = extend(added.meterBodies(sections[codeSection]), sized(added.yieldBody()), sized(added.chargeBody()))
	sections[tableSection] = capTables(sections[tableSection])
	delete(sections, startSection)

	metered = append(make([]byte, 0, len(module)+len(module)/4), header...)
	for _, id := range sectionOrder {
		if len(sections[id]) > 0 {
			metered = append(append(metered, id), sized(sections[id])...)
		}
	}
	return append(metered, names...), nil
}

// split returns the sections by ID, and the whole name section. Other custom
// sections are dropped: debug information would point at the wrong code.
func split(module []byte) (sections map[byte][]byte, names []byte) {
	sections = map[byte][]byte{}
	for r := (&reader{data: module, at: len(header)}); r.more(); {
		start, id := r.at, r.byte()
		content := r.sized()
		switch {
		case id == 0:
			if string((&reader{data: content}).sized()) == "name" {
				names = module[start:r.at]
			}
		case !bytes.Contains(sectionOrder, []byte{id}):
			fail("section %d is not part of WebAssembly 2.0", id)
		default:
			sections[id] = content
		}
	}
	return sections, names
}

func countImports(section []byte) (functions, globals, memories uint32) {
	r := &reader{data: section}
	for range r.count() {
		r.sized()
		r.sized()
		switch kind := r.byte(); kind {
		case 0:
			r.u32()
			functions++
		case 1:
			fail("it imports a table")
		case 2:
			r.limits()
			memories++
		case 3:
			r.take(2)
			globals++
		default:
			fail("import kind %d is not part of WebAssembly 2.0", kind)
		}
	}
	return functions, globals, memories
}

func addExports(section, start []byte, stopGlobal uint32) []byte {
	r := &reader{data: section}
	for range r.count() {
		if name := string(r.sized()); strings.HasPrefix(name, exportPrefix) {
			fail("the export %q uses a reserved name", name)
		}
		r.byte()
		r.u32()
	}
	section = extend(section, uleb(append(sized([]byte(StopGlobal)), 3), stopGlobal))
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
	room := int64(MaxTableElements)
	r := &reader{data: section}
	for range r.count() {
		t := table{kind: r.byte()}
		t.min, t.max = r.limits()
		tables, room = append(tables, t), room-int64(t.min)
	}
	if room < 0 {
		fail("its tables hold more than the limit of %d elements", MaxTableElements)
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

// malformed is the panic with which parsing gives up; Instrument recovers it.
type malformed string

func fail(format string, args ...any) { panic(malformed(fmt.Sprintf(format, args...))) }
