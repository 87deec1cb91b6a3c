//go:build linux

package soak

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"sync"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// logPipe takes the output of a node's processes to the journal, as a service manager's log would.
type logPipe struct {
	input *os.File
	// reading is held by whoever stalls the reader.
	reading sync.Mutex
}

func (s *harness) newLogPipe(prefix string) *logPipe {
	output, input, err := os.Pipe()
	testenv.Must(s, err)
	p := &logPipe{input: input}
	s.Cleanup(func() { _ = input.Close() })
	go func() {
		defer func() { _ = output.Close() }()
		for lines := bufio.NewReader(output); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			p.reading.Lock()
			if line != "\n" {
				_, _ = fmt.Fprint(s.log, prefix+line)
			}
			p.reading.Unlock()
		}
	}()
	return p
}

// stall stops the reader, and fills the pipe with empty lines so that the very next write blocks.
func (p *logPipe) stall() (resume func()) {
	p.reading.Lock()
	go func() { _, _ = p.input.Write(bytes.Repeat([]byte("\n"), 80<<10)) }()
	return p.reading.Unlock
}
