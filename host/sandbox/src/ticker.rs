//! Advances the engines' epochs, which is what interrupts a running guest.
//!
//! It is an OS thread because a tokio timer would starve behind the very guest that it has to interrupt. Waking it
//! every millisecond costs a busy core several percent, so it does that only while some guest runs for that long,
//! and it sleeps when none runs at all.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::Engine;

pub const TICK: Duration = Duration::from_millis(1);
/// While every guest is quick. The first that is not runs for up to this long before it is interrupted.
const CALM_TICK: Duration = Duration::from_millis(8);
/// For a guest that is not heard from, because it is inside a long host call or its thread is not scheduled.
const IDLE_TICK: Duration = Duration::from_millis(500);
/// How many ticks come at full rate after a long run, and at the calm rate after any.
const HURRIED_TICKS: u32 = 2000;
const CALM_TICKS: u32 = 16;

pub struct Ticker {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    engines: Mutex<Vec<Engine>>,
    is_wanted: AtomicBool,
    saw_long_run: AtomicBool,
}

impl Ticker {
    pub fn start() -> std::io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let weak = Arc::downgrade(&shared);
        let thread = thread::Builder::new().name("hostler-epoch".into()).spawn(move || run(&weak))?;
        Ok(Self { shared, thread: thread.thread().clone() })
    }

    pub fn add(&self, engine: Engine) {
        self.shared.engines.lock().push(engine);
    }

    /// Call it before running a guest.
    pub fn want(&self) {
        if !self.shared.is_wanted.load(SeqCst) {
            self.shared.is_wanted.store(true, SeqCst);
            self.thread.unpark();
        }
    }

    /// Call it after running a guest.
    pub fn observe(&self, ran: Duration) {
        if ran >= TICK * 9 / 10 && !self.shared.saw_long_run.swap(true, SeqCst) {
            self.thread.unpark();
        }
    }
}

/// Linux lets a running thread finish its time slice, of several milliseconds, unless the one that wakes has a shorter
/// one. So on a busy core a tick would come that much late.
fn ask_for_short_slices() {
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "no safe wrapper is at hand")]
    // SAFETY: the pointer is to a live value of the size that it states. A kernel before 6.12 ignores the slice.
    unsafe {
        let mut wish: libc::sched_attr = std::mem::zeroed();
        wish.size = size_of_val(&wish) as u32;
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wish, wish.size, 0) == 0 {
            wish.sched_runtime = TICK.as_nanos() as u64 / 10;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const wish, 0);
        }
    }
}

fn run(shared: &Weak<Shared>) {
    ask_for_short_slices();
    let (mut hurried, mut calm) = (0u32, 0u32);
    while let Some(shared) = shared.upgrade() {
        hurried =
            if shared.saw_long_run.swap(false, SeqCst) { HURRIED_TICKS } else { hurried.saturating_sub(1) };
        calm = calm
            .checked_sub(1)
            .unwrap_or_else(|| if shared.is_wanted.swap(false, SeqCst) { CALM_TICKS } else { 0 });
        match (hurried, calm) {
            (0, 0) if !shared.is_wanted.load(SeqCst) => thread::park_timeout(IDLE_TICK),
            (0, _) => thread::park_timeout(CALM_TICK),
            _ => thread::sleep(TICK),
        }
        shared.engines.lock().iter().for_each(Engine::increment_epoch);
    }
}
