//! The layers. Each is its own options, and gets new state for each service that it wraps.

mod breaker;
mod concurrency;
mod cookies;
mod retry;
mod timeout;

pub use self::breaker::Breaker;
pub(crate) use self::breaker::{Trial, Watched};
pub use self::concurrency::Concurrency;
pub use self::cookies::Cookies;
pub use self::retry::Retry;
pub(crate) use self::retry::{Again, replay};
pub use self::timeout::Timeout;
