// Package wire is between net/http's types and the contract's records.
package wire

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"

	"hostler/internal/abi"
)

// ErrClosed is for the use of something whose request is over.
var ErrClosed error = &abi.Error{Code: abi.Closed}

// Begin starts a call from the host.
func Begin() { abi.Returning = abi.Loan{} }

// Guard turns a panic into an error, and logs where it came from.
func Guard(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if cause != http.ErrAbortHandler {
				fmt.Fprintf(os.Stderr, "panic: %v\n\n%s", cause, debug.Stack())
			}
			err = errors.New(fmt.Sprint("panic: ", cause))
		}
	}()
	return run()
}

// End ends a call from the host. Goroutines stand still between calls, so those that can run get a turn first.
func End() {
	if runtime.NumGoroutine() > 1 {
		runtime.Gosched()
	}
	for len(held) > 0 {
		held[len(held)-1].Close()
	}
}
