//! Keeps a few freed blocks of each small size in front of the system allocator.
//!
//! A request allocates the same dozen sizes as the one before it, and wasi-libc's `malloc` and `free` are a third of
//! a small guest's time. Another allocator cannot simply replace them, because libc frees blocks that Rust allocated.
//! Every block here is still `malloc`'s own, and is only ever reused at exactly its size.
#![expect(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Every `malloc` block is aligned at least this far.
const ALIGN: usize = 8;
/// Blocks from this size on go straight to the system.
const SIZES: usize = 256;
/// So at most about 128 KiB is kept.
const KEPT: usize = 4;

struct Shelf {
    count: Cell<usize>,
    blocks: [Cell<*mut u8>; KEPT],
}

struct Recycler([Shelf; SIZES]);

// SAFETY: this module is compiled only for wasm without shared memory, where there is one thread.
unsafe impl Sync for Recycler {}

#[global_allocator]
static RECYCLER: Recycler = Recycler(
    [const { Shelf { count: Cell::new(0), blocks: [const { Cell::new(std::ptr::null_mut()) }; KEPT] } };
        SIZES],
);

impl Recycler {
    #[inline(always)]
    fn shelf(&self, layout: Layout) -> Option<&Shelf> {
        self.0.get(layout.size()).filter(|_| layout.align() <= ALIGN)
    }
}

// SAFETY: a shelf holds only blocks that came from `System` with its size and that nobody else owns, and any of them
// is aligned enough for the layouts that reach a shelf.
unsafe impl GlobalAlloc for Recycler {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(shelf) = self.shelf(layout)
            && let Some(block) = shelf.blocks.get(shelf.count.get().wrapping_sub(1))
        {
            shelf.count.set(shelf.count.get() - 1);
            return block.get();
        }
        // SAFETY: the caller's own promise.
        unsafe { System.alloc(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(shelf) = self.shelf(layout)
            && let Some(place) = shelf.blocks.get(shelf.count.get())
        {
            shelf.count.set(shelf.count.get() + 1);
            return place.set(block);
        }
        // SAFETY: the caller's own promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's own promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's own promise.
        unsafe { System.realloc(block, layout, size) }
    }
}
