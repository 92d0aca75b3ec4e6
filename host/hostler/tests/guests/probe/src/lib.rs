//! A `hostler:http` guest that does whatever a test asks, well or badly.

mod handler;
mod middleware;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

hostler_sdk::handler!(handler::handle);
hostler_sdk::middleware!(middleware::call);

/// How many calls have asked, in this instance.
fn count() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    COUNT.fetch_add(1, Relaxed) + 1
}
