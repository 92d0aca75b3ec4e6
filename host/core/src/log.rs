//! An app's log: what its guests print, and why its requests failed.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Exchange;

/// Longer entries are cut.
pub const MAX_ENTRY: usize = 8 * 1024;
/// Bytes a second, for guests and for the host separately, so that a chatty guest cannot crowd out its own traps.
const RATE: usize = 512 * 1024;
/// What an entry costs beyond its text.
const OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Stdout,
    Stderr,
    /// Something the host saw that is nobody's fault.
    Note,
    Fault,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stdout => "stdout: ",
            Self::Stderr => "stderr: ",
            Self::Note | Self::Fault => "",
        })
    }
}

pub struct Log {
    app: String,
    allowances: Mutex<[Allowance; 2]>,
}

impl Log {
    pub fn new(app: impl Into<String>) -> Self {
        Self { app: app.into(), allowances: Mutex::new([Allowance::new(Instant::now()); 2]) }
    }

    pub fn record(&self, kind: Kind, component: &str, exchange: Option<&Exchange>, text: &str) {
        let text = Inert(&text[..text.floor_char_boundary(MAX_ENTRY)]);
        let is_guest = matches!(kind, Kind::Stdout | Kind::Stderr);
        let spent =
            self.allowances.lock()[usize::from(is_guest)].spend(text.0.len() + OVERHEAD, Instant::now());
        let Some(dropped) = spent else { return };
        let (app, request) = (&self.app, exchange.map_or("-", Exchange::id));
        if dropped > 0 {
            tracing::warn!("app={app} {dropped} entries were dropped: an app may log {RATE} bytes a second");
        }
        // The id comes first, so that a search for it finds the cause and not the last line of a backtrace.
        let entry = format_args!("app={app} component={component} request={request} {kind}{text}");
        match kind {
            Kind::Fault => tracing::error!("{entry}"),
            _ => tracing::info!("{entry}"),
        }
    }
}

/// Text that can neither start a log line of its own nor steer a terminal.
struct Inert<'a>(&'a str);

impl fmt::Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\n' => f.write_str("\n    | "),
            c if c.is_control() && c != '\t' => write!(f, "{}", c.escape_default()),
            c => fmt::Write::write_char(f, c),
        })
    }
}

#[derive(Clone, Copy)]
struct Allowance {
    since: Instant,
    spent: usize,
    dropped: usize,
}

impl Allowance {
    fn new(now: Instant) -> Self {
        Self { since: now, spent: 0, dropped: 0 }
    }

    /// `None` refuses the entry. Otherwise, how many were refused since the last one that passed.
    fn spend(&mut self, cost: usize, now: Instant) -> Option<usize> {
        if now.duration_since(self.since) >= Duration::from_secs(1) {
            (self.since, self.spent) = (now, 0);
        }
        if self.spent >= RATE {
            self.dropped += 1;
            return None;
        }
        self.spent += cost;
        Some(std::mem::take(&mut self.dropped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_forge_a_line() {
        assert_eq!(Inert("a\nERROR b\r\x1b[2J").to_string(), "a\n    | ERROR b\\r\\u{1b}[2J");
    }

    #[test]
    fn a_flood_is_cut_and_counted() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        assert_eq!((0..10).filter_map(|_| allowance.spend(RATE / 4, start)).count(), 4);
        assert_eq!(allowance.spend(1, start + Duration::from_secs(1)), Some(6));
    }
}
