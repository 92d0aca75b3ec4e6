//! Lengths of time as users write them, and waits that cost nothing unless they wait.

use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;
use std::{fmt, future};

use serde::{Deserialize, Deserializer, de};

/// A duration such as `"250ms"` or `"30s"`: above zero, and short enough that adding it to a clock cannot overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(Duration);

impl Period {
    const MAX: Duration = Duration::from_secs(365 * 24 * 3600);

    pub const fn millis(millis: u32) -> Self {
        Self(Duration::from_millis(millis as u64))
    }

    pub const fn seconds(seconds: u16) -> Self {
        Self::millis(seconds as u32 * 1000)
    }

    pub const fn get(self) -> Duration {
        self.0
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let wrong =
            || de::Error::custom(r#"write a duration between "1ms" and "365d", in quotes and with its unit"#);
        let text = String::deserialize(deserializer).map_err(|_| wrong())?;
        let duration = humantime::parse_duration(&text).map_err(|_| wrong())?;
        (Duration::from_millis(1)..=Self::MAX).contains(&duration).then_some(Self(duration)).ok_or_else(wrong)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// Like `tokio::time::timeout`, but reads no clock and sets no timer for work that is ready at once.
pub async fn within<T>(limit: Period, work: impl Future<Output = T>) -> Option<T> {
    let mut work: Pin<&mut _> = pin!(work);
    if let Poll::Ready(value) = future::poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
        return Some(value);
    }
    Box::pin(tokio::time::timeout(limit.get(), work)).await.ok()
}
