//! What `std` would bring: a heap and a way to panic.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32::unreachable;
use core::cell::{Cell, UnsafeCell};

const SIZE: usize = 128 << 10;

/// Hands its bytes out in order, and starts over when all have come back, as they do after each request.
#[repr(C, align(16))]
struct Arena {
    bytes: UnsafeCell<[u8; SIZE]>,
    used: Cell<usize>,
    blocks: Cell<usize>,
}

#[global_allocator]
static ARENA: Arena = Arena { bytes: UnsafeCell::new([0; SIZE]), used: Cell::new(0), blocks: Cell::new(0) };

// SAFETY: a guest has one thread.
unsafe impl Sync for Arena {}

// SAFETY: a block is aligned, lies within `bytes`, and is handed out again only after it has come back.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = self.used.get().next_multiple_of(layout.align());
        if layout.align() > align_of::<Self>() || start + layout.size() > SIZE {
            unreachable();
        }
        self.used.set(start + layout.size());
        self.blocks.update(|blocks| blocks + 1);
        self.bytes.get().cast::<u8>().wrapping_add(start)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {
        self.blocks.update(|blocks| blocks - 1);
        if self.blocks.get() == 0 {
            self.used.set(0);
        }
    }
}

/// The host calls this for room for each list of a request. It never resizes one, because strings are UTF-8.
#[unsafe(no_mangle)]
extern "C" fn cabi_realloc(_: *mut u8, old_size: usize, align: usize, size: usize) -> *mut u8 {
    match (old_size, Layout::from_size_align(size, align)) {
        (0, Ok(layout)) if size == 0 => layout.dangling_ptr().as_ptr(),
        // SAFETY: the size is not zero.
        (0, Ok(layout)) => unsafe { ARENA.alloc(layout) },
        _ => unreachable(),
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unreachable()
}
