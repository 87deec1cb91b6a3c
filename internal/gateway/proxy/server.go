package proxy

import (
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// Bounds on clients that are slow. writeTimeout is for one piece of an answer.
	headerTimeout, bodyTimeout, idleTimeout, writeTimeout = 10 * time.Second, time.Minute, 2 * time.Minute, 30 * time.Second
	// drainTime is how long a stop serves open connections, and finishTime how long it then waits for calls under way.
	drainTime, finishTime = time.Second, time.Second
	// lastCallTime is for calls that came just before the port closed. It stays closed that much longer.
	lastCallTime = 100 * time.Millisecond
	// backlogTime is how long after a start a connection may be one that waited while no process served.
	backlogTime = time.Second
)

// Server serves clients, and stops without losing a call that it could have answered.
type Server struct {
	listener net.Listener
	http     *http.Server
	served   chan struct{}
	draining atomic.Bool

	mu     sync.Mutex
	states map[net.Conn]http.ConnState
	// changed gets a value after each change of a state.
	changed chan struct{}
}

// Serve starts a server that must be stopped.
func Serve(listener net.Listener, handler http.Handler, log hclog.Logger) *Server {
	s := &Server{listener: listener, served: make(chan struct{}), states: map[net.Conn]http.ConnState{}, changed: make(chan struct{}, 1)}
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := &answerWriter{ResponseWriter: w, draining: &s.draining}
			handler.ServeHTTP(answer, r)
			answer.begin()
		}),
		ReadHeaderTimeout: headerTimeout, ReadTimeout: bodyTimeout, IdleTimeout: idleTimeout, ConnState: s.track, ConnContext: withPeer,
		ErrorLog: log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	go func() {
		defer close(s.served)
		if err := s.http.Serve(&withoutAbandoned{listener, time.Now()}); !errors.Is(err, net.ErrClosed) {
			log.Error("stopped listening", "error", err)
		}
	}()
	return s
}

// withoutAbandoned drops the connections that waited for this process on an activated socket until their clients
// gave up. Such a write may be minutes old, and would undo what its client has done since.
type withoutAbandoned struct {
	net.Listener
	began time.Time
}

func (l *withoutAbandoned) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || time.Since(l.began) > backlogTime || !askSocket(conn, hasHungUp) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func (s *Server) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.states[conn] = state
	if state == http.StateClosed || state == http.StateHijacked {
		delete(s.states, conn)
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Stop asks each client to close its connection with its next answer, since closing an idle one
// may lose a write that is just being sent. draining is called once that has begun.
//
// If the socket outlives the process, new connections queue there for the successor.
// Otherwise they would be refused, so they are served for as long as any others are.
func (s *Server) Stop(socketOutlives bool, draining func()) {
	stopAccepting := func() {
		_ = s.listener.Close() // it may be closed already
		<-s.served
	}
	if socketOutlives {
		stopAccepting()
	}
	s.draining.Store(true)
	draining()
	s.await(drainTime, func(http.ConnState) bool { return true })
	s.await(finishTime, func(state http.ConnState) bool { return state == http.StateActive })
	stopAccepting()
	s.await(lastCallTime, func(state http.ConnState) bool { return state != http.StateIdle })
	_ = s.http.Close() // which fails only for the listener
}

// await waits until no connection is in a state that counts, or for a time.
func (s *Server) await(limit time.Duration, counts func(http.ConnState) bool) {
	anyCounts := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, state := range s.states {
			if counts(state) {
				return true
			}
		}
		return false
	}
	for timeout := time.After(limit); anyCounts(); {
		select {
		case <-s.changed:
		case <-timeout:
			return
		}
	}
}

// answerWriter closes the connection after an answer that begins during a stop. It also gives
// up on a client that does not read, however long the answer takes to come.
type answerWriter struct {
	http.ResponseWriter
	draining *atomic.Bool
}

func (w *answerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// begin has no effect on a header that has been written.
func (w *answerWriter) begin() {
	if w.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
}

func (w *answerWriter) WriteHeader(status int) {
	w.begin()
	w.ResponseWriter.WriteHeader(status)
}

func (w *answerWriter) Write(p []byte) (int, error) {
	w.begin()
	return w.ResponseWriter.Write(p)
}
