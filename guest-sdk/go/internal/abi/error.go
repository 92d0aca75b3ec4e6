package abi

import "errors"

// Code is a case of the contract's error.
type Code uint8

const (
	Closed Code = iota
	TooLarge
	Timeout
	Denied
	Unavailable
	Failed
	Invalid
	Upstream
	Conflict
	Full
	Other
)

var codeNames = [...]string{
	"closed", "too large", "timeout", "denied", "unavailable", "failed", "invalid", "upstream", "conflict", "full", "error",
}

// Error is the contract's error.
type Error struct {
	Code   Code
	Detail string
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return "hostler: " + codeNames[e.Code]
	}
	return "hostler: " + codeNames[e.Code] + ": " + e.Detail
}

// Is compares codes, whatever the details.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// Timeout is what net.Error and os.IsTimeout ask.
func (e *Error) Timeout() bool { return e.Code == Timeout }

// Error lends an error. One that does not wrap the host's is Other.
func (l *Loan) Error(err error) Variant {
	if own, ok := errors.AsType[*Error](err); ok {
		return Variant{uint8(own.Code), l.Text(own.Detail)}
	}
	return Variant{uint8(Other), l.Text(err.Error())}
}
