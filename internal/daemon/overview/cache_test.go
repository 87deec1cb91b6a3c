package overview

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// watch asks as some pages do, each once a second, and returns the last answer.
func watch(ctx context.Context, c *cache[int], readers *sync.WaitGroup, pages, seconds int) Reading[int] {
	var open sync.WaitGroup
	for range pages {
		open.Go(func() {
			for range seconds {
				c.refresh(ctx, readers)
				time.Sleep(time.Second)
			}
		})
	}
	open.Wait()
	return c.get(time.Second)
}

func TestManyPagesReadNoMoreThanOne(t *testing.T) {
	for _, test := range []struct {
		name        string
		pages, want int
		takes       time.Duration
		err         error
	}{
		{"no page", 0, 0, 0, nil},
		{"one page", 1, 6, 0, nil},
		{"many pages", 50, 6, 0, nil},
		{"slow servers", 50, 2, 5 * time.Second, nil},
		{"failures", 50, 6, 0, errors.New("403")},
	} {
		synctest.Test(t, func(t *testing.T) {
			var readers sync.WaitGroup
			reads := 0
			c := &cache[int]{period: 10 * time.Second, read: func(context.Context) (int, error) {
				reads++
				time.Sleep(test.takes)
				return reads, test.err
			}}
			watch(t.Context(), c, &readers, test.pages, 59)
			readers.Wait()
			if reads != test.want {
				t.Errorf("%s: %d reads in a minute, want %d", test.name, reads, test.want)
			}
		})
	}
}

func TestTheLastGoodReadStandsAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readers sync.WaitGroup
		results := make(chan error, 1)
		c := &cache[int]{period: time.Second, read: func(context.Context) (int, error) { return 7, <-results }}
		results <- nil
		good := watch(t.Context(), c, &readers, 1, 1)
		if good.Value != 7 || good.Trouble != "" {
			t.Fatalf("the first reading is %+v", good)
		}
		if got, want := watch(t.Context(), c, &readers, 1, 10), (Reading[int]{7, good.Time, "Consul has not answered for 10s"}); got != want {
			t.Errorf("while a read hangs: %+v, want %+v", got, want)
		}
		results <- errors.New("no leader at http://bob:hunter2@consul/")
		readers.Wait()
		if got, want := c.get(time.Second), (Reading[int]{7, good.Time, "no leader at http://xxxxx@consul/"}); got != want {
			t.Errorf("after a failure: %+v, want %+v", got, want)
		}
	})
}
