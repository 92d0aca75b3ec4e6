package abi

import "unsafe"

// The inbox is where the host puts lists and strings, until they have been copied to Go's heap.
//
// The host asks for room by calling cabi_realloc, during which a guest must not call the host. Go's allocator, collector and
// scheduler all read the clock, so nothing that cabi_realloc runs may allocate, grow a stack or be preempted: it is nosplit,
// and what does not fit the static area comes from the layer below the heap, on the system stack.
var inbox struct {
	static    [2 * ChunkSize / 8]uint64
	next, end uintptr
	// The newest of the blocks that were added to the static area. Storing a pointer can call the collector, so it is a number.
	blocks uintptr
	// The size of the block that addBlock adds.
	wanted uintptr
	// Goroutines can take turns in the middle of copying, so the last one to finish empties the inbox.
	readers int
}

// ChunkSize is a size of list that the inbox takes without growing.
const ChunkSize = 64 << 10

const pageSize = 64 << 10

type block struct {
	older, size uintptr
}

//go:linkname systemstack runtime.systemstack
func systemstack(func())

//go:linkname sysAlloc runtime.sysAllocOS
func sysAlloc(size uintptr, name string) unsafe.Pointer

//go:linkname sysFree runtime.sysFreeOS
func sysFree(start unsafe.Pointer, size uintptr)

// What was asked for while the runtime started is the WASI adapter's stack and state, which it keeps for good.
func init() {
	inbox.blocks = 0
	empty()
}

// The host never resizes what it has asked for, since its strings are UTF-8 already.
//
//go:wasmexport cabi_realloc
//go:nosplit
func realloc(_, _, align, size uint32) uint32 {
	for {
		start := (inbox.next + uintptr(align) - 1) &^ (uintptr(align) - 1)
		if start != 0 && start+uintptr(size) <= inbox.end {
			inbox.next = start + uintptr(size)
			return uint32(start)
		}
		inbox.wanted = (unsafe.Sizeof(block{}) + uintptr(size) + pageSize - 1) &^ (pageSize - 1)
		systemstack(addBlock)
	}
}

func addBlock() {
	added := (*block)(sysAlloc(inbox.wanted, ""))
	*added = block{older: inbox.blocks, size: inbox.wanted}
	inbox.blocks = uintptr(unsafe.Pointer(added))
	inbox.next, inbox.end = inbox.blocks+unsafe.Sizeof(block{}), inbox.blocks+added.size
}

// Hold keeps what is in the inbox until Release. An export that has arguments there calls it first, and is nosplit.
//
//go:nosplit
func Hold() { inbox.readers++ }

// Release undoes one Hold.
func Release() {
	if inbox.readers--; inbox.readers == 0 {
		empty()
	}
}

//go:nosplit
func empty() {
	blocks := inbox.blocks
	inbox.blocks = 0
	inbox.next = uintptr(unsafe.Pointer(&inbox.static))
	inbox.end = inbox.next + unsafe.Sizeof(inbox.static)
	for blocks != 0 {
		freed := (*block)(pointer(blocks))
		blocks = freed.older
		sysFree(unsafe.Pointer(freed), freed.size)
	}
}
