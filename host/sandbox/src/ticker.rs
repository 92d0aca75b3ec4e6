//! Advances the engines' epochs, which is what interrupts a running guest.
//!
//! It is an OS thread because a tokio timer would starve behind the very guest that it has to interrupt. It sleeps
//! when no guest runs, so an idle server uses no CPU.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::Engine;

pub const TICK: Duration = Duration::from_millis(1);
/// A running guest is polled, and so heard from, at least once a tick.
const QUIET_TICKS: u32 = 100;

pub struct Ticker {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    engines: Mutex<Vec<Engine>>,
    is_wanted: AtomicBool,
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
}

fn run(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        // A guest that is inside a long host call, or whose thread is not scheduled, is not heard from. The slow
        // tick is there for when it comes back.
        let is_wanted = shared.is_wanted.swap(false, SeqCst);
        for _ in 0..if is_wanted { QUIET_TICKS } else { 1 } {
            if is_wanted {
                thread::sleep(TICK)
            } else {
                thread::park_timeout(Duration::from_millis(500))
            }
            shared.engines.lock().iter().for_each(Engine::increment_epoch);
        }
    }
}
