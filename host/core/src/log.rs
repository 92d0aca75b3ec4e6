//! An app's log: what its guests print, and why its requests failed.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::Exchange;

/// Longer entries are cut.
pub const MAX_ENTRY: usize = 8 * 1024;
/// Bytes a second, for guests and for the host separately, so that a chatty guest cannot crowd out its own traps.
const RATE: usize = 512 * 1024;
/// Bytes of the newest entries that are kept in memory.
const RECENT: usize = 256 * 1024;
/// What an entry costs beyond its text.
const OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Counts up from 1 for as long as the server runs.
    pub number: u64,
    /// RFC 3339.
    pub time: String,
    pub kind: Kind,
    pub component: String,
    pub request: Option<String>,
    pub text: String,
}

/// The id comes first, so that a search for it finds the cause and not the last line of a backtrace.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let request = self.request.as_deref().unwrap_or("-");
        write!(f, "component={} request={request} {}{}", self.component, self.kind, Inert(&self.text))
    }
}

pub struct Log {
    app: String,
    allowances: Mutex<[Allowance; 2]>,
    recent: watch::Sender<Recent>,
}

#[derive(Default)]
struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
    last: u64,
}

impl Log {
    pub fn new(app: impl Into<String>) -> Self {
        Self {
            app: app.into(),
            allowances: Mutex::new([Allowance::new(Instant::now()); 2]),
            recent: Default::default(),
        }
    }

    pub fn record(&self, kind: Kind, component: &str, exchange: Option<&Exchange>, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_ENTRY)];
        let is_guest = matches!(kind, Kind::Stdout | Kind::Stderr);
        let spent =
            self.allowances.lock()[usize::from(is_guest)].spend(text.len() + OVERHEAD, Instant::now());
        let Some(dropped) = spent else { return };
        if dropped > 0 {
            self.announce(&format!("{dropped} entries were dropped: an app may log {RATE} bytes a second"));
        }
        self.write(kind, component, exchange, text);
    }

    /// For the host's own news about the app, which no flood of requests may crowd out.
    pub fn announce(&self, text: &str) {
        self.write(Kind::Note, "-", None, text);
    }

    fn write(&self, kind: Kind, component: &str, exchange: Option<&Exchange>, text: &str) {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let request = exchange.map(|exchange| exchange.id().into());
        let entry = Entry { number: 0, time, kind, component: component.into(), request, text: text.into() };
        match kind {
            Kind::Fault => tracing::error!("app={} {entry}", self.app),
            _ => tracing::info!("app={} {entry}", self.app),
        }
        self.recent.send_modify(|recent| {
            recent.last += 1;
            recent.bytes += entry.text.len() + OVERHEAD;
            recent.entries.push_back(Entry { number: recent.last, ..entry });
            while let Some(oldest) = recent.entries.pop_front_if(|_| recent.bytes > RECENT) {
                recent.bytes -= oldest.text.len() + OVERHEAD;
            }
        });
    }

    /// The entries after number `seen` that are still kept. A number from before a restart gets them all.
    pub fn after(&self, seen: u64) -> Vec<Entry> {
        let recent = self.recent.borrow();
        recent.entries.iter().filter(|entry| entry.number > seen || seen > recent.last).cloned().collect()
    }

    pub async fn wait_past(&self, seen: u64) {
        _ = self.recent.subscribe().wait_for(|recent| recent.last != seen).await;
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
