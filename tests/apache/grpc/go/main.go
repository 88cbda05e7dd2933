// Command checks runs checks on Apache's gRPC SDK for Go. tests/apache/README.md has the calling convention.
package main

import (
	"fmt"
	"log"
	"os"
	"reflect"
	"runtime/debug"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: checks ENDPOINT PREFIX CHECK...")
	}
	endpoint, prefix, names := os.Args[1], os.Args[2], os.Args[3:]
	results := make(chan bool)
	for _, name := range names {
		go func() { results <- passes(name, sdk{endpoint: endpoint, topic: prefix + "-" + name}) }()
	}
	status := 0
	for range names {
		if !<-results {
			status = 1
		}
	}
	os.Exit(status)
}

// A check fails by a panic.
func passes(name string, s sdk) (passed bool) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Printf("failed %s: %v\n%s", name, failure, debug.Stack())
		}
	}()
	run, isKnown := checks[name]
	equal("whether there is such a check", true, isKnown)
	run(s)
	fmt.Println("passed", name)
	return true
}

func equal[T any](what string, expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("%s: expected %v, got %v", what, expected, actual))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
