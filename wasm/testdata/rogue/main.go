// Command rogue misbehaves in the way that the service's name asks for.
package main

import (
	"errors"
	"os"
	"time"

	"github.com/policy-registrar/registrar/wasm/guest"
)

var hoard [][]byte

func init() { guest.OnMutate(mutate) }

func main() {}

func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

func mutate(in guest.Input) (guest.Mutation, error) {
	switch in.Service.Name {
	case "loop":
		for {
		}
	case "fib":
		fib(90)
	case "recursion":
		fib(1 << 40)
	case "memory":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "deadlock":
		select {}
	case "flood":
		for {
			println("more and more and more and more and more and more and more and more")
		}
	case "panic":
		println("about to")
		panic("boom")
	case "exit":
		os.Exit(0)
	case "error":
		return guest.Mutation{}, errors.New("no such team")
	case "snoop":
		if _, err := os.ReadDir("/"); err == nil || len(os.Environ())+len(os.Args) > 0 {
			panic("the host is in view")
		}
	case "print":
		println("sees", in.Service.Checks[0].Header["Authorization"][0])
	}
	return guest.Mutation{AddTags: []string{"ok"}}, nil
}
