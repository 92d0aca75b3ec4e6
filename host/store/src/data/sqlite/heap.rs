//! Bounds what SQLite allocates for one guest's query. Its own limit is for the whole process, so one tenant's query could
//! make everyone's fail.
#![expect(unsafe_code, reason = "SQLite's allocator is replaced through its C interface")]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};

use rusqlite::ffi;

thread_local! {
    /// How much more this thread may allocate.
    static ROOM: Cell<Option<i64>> = const { Cell::new(None) };
}

struct System {
    malloc: unsafe extern "C" fn(c_int) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    realloc: unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void,
    size: unsafe extern "C" fn(*mut c_void) -> c_int,
}

static SYSTEM: OnceLock<System> = OnceLock::new();

/// While `work` runs, an allocation that would take this thread past `bytes` more than it had fails.
pub fn limited<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    struct Lift;
    impl Drop for Lift {
        fn drop(&mut self) {
            ROOM.set(None);
        }
    }
    ROOM.set(Some(bytes.try_into().unwrap_or(i64::MAX / 2)));
    let _lift = Lift;
    work()
}

/// Also for what is copied out of SQLite. Negative bytes give back.
pub fn take(bytes: i64) -> bool {
    let left = ROOM.get().map(|room| room.saturating_sub(bytes));
    (bytes <= 0 || left.is_none_or(|left| left >= 0)) && {
        ROOM.set(left);
        true
    }
}

// SAFETY, for all three: they pass SQLite's own arguments on to the functions that it would have called itself.
unsafe extern "C" fn malloc(bytes: c_int) -> *mut c_void {
    SYSTEM
        .get()
        .filter(|_| take(bytes.into()))
        .map_or(std::ptr::null_mut(), |system| unsafe { (system.malloc)(bytes) })
}

unsafe extern "C" fn free(block: *mut c_void) {
    SYSTEM.get().into_iter().for_each(|system| unsafe {
        take(-i64::from((system.size)(block)));
        (system.free)(block);
    });
}

unsafe extern "C" fn realloc(block: *mut c_void, bytes: c_int) -> *mut c_void {
    let system =
        SYSTEM.get().filter(|system| take(i64::from(bytes) - i64::from(unsafe { (system.size)(block) })));
    system.map_or(std::ptr::null_mut(), |system| unsafe { (system.realloc)(block, bytes) })
}

/// It has to come before the process first uses SQLite.
pub fn install() {
    static ONCE: Once = Once::new();
    // SAFETY: each option gets the argument that it is documented to take, and SQLite copies the methods.
    ONCE.call_once(|| unsafe {
        let mut methods: ffi::sqlite3_mem_methods = std::mem::zeroed();
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_GETMALLOC, &raw mut methods);
        let system = || Some(System { malloc: methods.xMalloc?, free: methods.xFree?, realloc: methods.xRealloc?, size: methods.xSize? });
        let Some(system) = system() else {
            return tracing::warn!("the program used SQLite before it opened the store, so limits.memory does not bound guests' queries");
        };
        SYSTEM.get_or_init(|| system);
        let methods = ffi::sqlite3_mem_methods { xMalloc: Some(malloc), xFree: Some(free), xRealloc: Some(realloc), ..methods };
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw const methods);
        // Its statistics take a process-wide lock for each allocation.
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
    });
}
