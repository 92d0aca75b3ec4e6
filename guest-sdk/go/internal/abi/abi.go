// Package abi is the component model's canonical ABI, as far as hostler:http needs it.
package abi

import (
	"bytes"
	"math"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

// List is a list or a string in linear memory.
type List struct{ Start, Len uint32 }

func pointer(address uintptr) unsafe.Pointer { return unsafe.Add(nil, address) }

// View borrows the items of a list in the inbox.
func View[T any](list List) []T {
	if list.Len == 0 {
		return nil
	}
	return unsafe.Slice((*T)(pointer(uintptr(list.Start))), list.Len)
}

// Bytes copies the list. It is never nil.
func (l List) Bytes() []byte {
	if l.Len == 0 {
		return []byte{}
	}
	return bytes.Clone(View[byte](l))
}

// String copies the list.
func (l List) String() string { return string(View[byte](l)) }

// Strings copies a list of strings.
func (l List) Strings() []string {
	texts := make([]string, l.Len)
	for i, text := range View[List](l) {
		texts[i] = text.String()
	}
	return texts
}

// Loan keeps memory in place while the host has its address as a number, which the collector cannot see. Going through it
// also moves that memory off the stack, which can move.
type Loan struct {
	few  [6]unsafe.Pointer
	used int
	more []unsafe.Pointer
}

// Lend gives the host items to read until the loan's End.
func Lend[T any](loan *Loan, items []T) List {
	if len(items) == 0 {
		return List{}
	}
	start := unsafe.Pointer(&items[0])
	if loan.used < len(loan.few) {
		loan.few[loan.used] = start
		loan.used++
	} else {
		loan.more = append(loan.more, start)
	}
	return List{uint32(uintptr(start)), uint32(len(items))}
}

// Text lends a string, as Text makes it.
func (l *Loan) Text(text string) List { return Lend(l, Borrow(Text(text))) }

// End marks the point until which the memory is needed.
func (l *Loan) End() { runtime.KeepAlive(l) }

// Borrow views a string's bytes, which must not be changed.
func Borrow(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// Text replaces what is not UTF-8, on which the host would trap.
func Text(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// CheckNames refuses what is not UTF-8. Mending a name as Text does would make two of them the same.
func CheckNames(names ...string) error {
	for _, name := range names {
		if !utf8.ValidString(name) {
			return &Error{Code: Invalid, Detail: "a name is not UTF-8"}
		}
	}
	return nil
}

// Raw passes bytes as a parameter, for which go:wasmimport has only strings.
func Raw(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// Millis rounds up, so that a short time is not none.
func Millis(span time.Duration) uint64 {
	return uint64((min(max(span, 0), math.MaxInt64-time.Millisecond) + time.Millisecond - 1) / time.Millisecond)
}
