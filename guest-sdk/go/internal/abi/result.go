package abi

import (
	"structs"
	"unsafe"
)

// Out is where an import writes what it returns.
type Out struct {
	_     structs.HostLayout
	words [4]uint64
}

// Option is an option as it lies in memory. Go aligns its value as the host does.
type Option[T any] struct {
	IsSome bool
	Value  T
}

type result[T any] struct {
	isError bool
	value   T
}

// Variant is one whose cases hold a list, a handle or nothing, as those of method, body and error do.
type Variant struct {
	Case uint8
	List
}

// Get calls an import, and lets lift copy what it has returned out of the inbox.
func Get[T, U any](call func(*Out), lift func(T) U) U {
	out := new(Out)
	Hold()
	defer Release()
	call(out)
	return lift(*(*T)(unsafe.Pointer(out)))
}

// Try is Get for an import that returns a result.
func Try[T, U any](call func(*Out), lift func(T) U) (value U, err error) {
	out := new(Out)
	Hold()
	defer Release()
	call(out)
	// Beside an error, even a byte is aligned to 4.
	payload := unsafe.Add(unsafe.Pointer(out), max(4, unsafe.Alignof(*new(T))))
	if isError := *(*bool)(unsafe.Pointer(out)); isError {
		return value, &Error{Code((*Variant)(payload).Case), (*Variant)(payload).String()}
	}
	return lift(*(*T)(payload)), nil
}

// Do is Try for a result with no value.
func Do(call func(*Out)) error {
	_, err := Try(call, Same[struct{}])
	return err
}

// Same lifts a value that has nothing in the inbox.
func Same[T any](value T) T { return value }

// What the current export returns, which the host reads before any more Go runs.
var (
	returned Out
	// Returning keeps what the returned value points to, until the next call.
	Returning Loan
)

// Return is the last thing that an export does. What value points to is lent by Returning.
func Return[T any](value T, err error) *Out {
	returned = Out{}
	if err != nil {
		*(*result[Variant])(unsafe.Pointer(&returned)) = result[Variant]{true, Returning.Error(err)}
	} else {
		*(*result[T])(unsafe.Pointer(&returned)) = result[T]{false, value}
	}
	return &returned
}
