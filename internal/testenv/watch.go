package testenv

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Request calls a target such as "127.0.0.1:80/path" over plain HTTP. header is a name and a value, and may be Host.
// If there is no answer, it gives the status 0 and the error's text.
func Request(ctx context.Context, method, target, body string, header ...string) (status int, answer string) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+target, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	req.Host = req.Header.Get("Host")
	req.Close = true // an idle connection would prolong a gateway's stop
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data)
}

// Repeat calls f, 20 times a second at most, until stop is called.
func Repeat(f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-ticks {
			f(ctx)
		}
	})
	return func() { cancel(); running.Wait() }
}
