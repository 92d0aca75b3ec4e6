//! An app's log: what its guests print, and why its requests failed.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::data::Secrets;
use crate::{Budget, Charge, Exchange};

/// Longer entries are cut.
pub const MAX_ENTRY: usize = 8 * 1024;
/// Bytes of the newest entries that are kept in memory.
const RECENT: usize = 256 * 1024;
/// What an entry costs beyond its text.
const OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Stdout,
    Stderr,
    /// From `wasi:logging`. The text begins with its level.
    Log,
    /// From the `access-log` layer.
    Access,
    /// Something the host saw that is nobody's fault.
    Note,
    Fault,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stdout => "stdout: ",
            Self::Stderr => "stderr: ",
            Self::Log | Self::Access | Self::Note | Self::Fault => "",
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
    pub trace: Option<String>,
    pub text: String,
}

/// The id comes first, so that a search for it finds the cause and not the last line of a backtrace.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let request = self.request.as_deref().unwrap_or("-");
        write!(f, "component={} request={request} ", self.component)?;
        self.trace.iter().try_for_each(|trace| write!(f, "trace={trace} "))?;
        write!(f, "{}{}", self.kind, Inert(&self.text))
    }
}

/// How much the apps of one tenant may log. Guests and the host have that much each, so that a chatty guest cannot
/// crowd out its own traps.
pub struct Volume(Mutex<[Allowance; 2]>);

impl Volume {
    pub fn set_rate(&self, bytes_a_second: u64) {
        self.0.lock().iter_mut().for_each(|allowance| allowance.rate = bytes_a_second);
    }
}

impl Default for Volume {
    fn default() -> Self {
        Self(Mutex::new([Allowance::new(u64::MAX, Instant::now()); 2]))
    }
}

pub struct Log {
    app: String,
    volume: Arc<Volume>,
    secrets: Arc<Secrets>,
    /// Entries that were refused since the last one that passed.
    dropped: AtomicU64,
    recent: watch::Sender<Recent>,
}

struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
    last: u64,
    charge: Charge,
}

impl Log {
    /// The entries that it keeps count against `memory`, and never show one of `secrets`.
    pub fn new(app: String, volume: Arc<Volume>, secrets: Arc<Secrets>, memory: &Arc<Budget>) -> Self {
        let recent = Recent { entries: VecDeque::new(), bytes: 0, last: 0, charge: memory.taken(0) };
        Self { app, volume, secrets, dropped: 0.into(), recent: watch::Sender::new(recent) }
    }

    pub fn record(&self, kind: Kind, component: &str, exchange: Option<&Exchange>, text: &str) {
        let is_guest = matches!(kind, Kind::Stdout | Kind::Stderr | Kind::Log | Kind::Access);
        let cost = (component.len() + text.len().min(MAX_ENTRY) + OVERHEAD) as u64;
        if !self.volume.0.lock()[usize::from(is_guest)].spend(cost, Instant::now()) {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        if let dropped @ 1.. = self.dropped.swap(0, Relaxed) {
            self.announce(&format!("{dropped} entries were dropped: the tenant is over its `log` budget"));
        }
        // Cut with room to spare first, so that the last cut cannot leave half of a secret.
        let text = self.conceal(&text[..text.floor_char_boundary(2 * MAX_ENTRY)]);
        self.write(kind, component, exchange, &text[..text.floor_char_boundary(MAX_ENTRY)]);
    }

    /// Guests print by line, so each line of a secret counts. A very short one would blank out too much else.
    pub fn conceal(&self, text: &str) -> String {
        let secrets = self.secrets.load();
        let mut lines = Vec::from_iter(
            secrets.values().flat_map(|secret| secret.lines()).map(str::trim).filter(|line| line.len() >= 4),
        );
        lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
        lines.into_iter().fold(text.into(), |text: String, line| {
            if text.contains(line) { text.replace(line, "****") } else { text }
        })
    }

    /// For the host's own news about the app, which no flood of requests may crowd out.
    pub fn announce(&self, text: &str) {
        self.write(Kind::Note, "-", None, text);
    }

    fn write(&self, kind: Kind, component: &str, exchange: Option<&Exchange>, text: &str) {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let request = exchange.map(|exchange| exchange.id().into());
        let trace = exchange.and_then(Exchange::trace).map(|id| format!("{id:032x}"));
        let entry =
            Entry { number: 0, time, kind, component: component.into(), request, trace, text: text.into() };
        macro_rules! emit {
            ($level:ident) => {
                tracing::$level!(
                    app = %self.app,
                    component = %component,
                    request = %entry.request.as_deref().unwrap_or("-"),
                    trace = entry.trace.as_deref().map(tracing::field::display),
                    message = %format_args!("{kind}{}", Inert(text)),
                )
            };
        }
        if kind == Kind::Fault {
            emit!(error)
        } else {
            emit!(info)
        }
        self.recent.send_modify(|recent| {
            recent.last += 1;
            recent.bytes += entry.text.len() + OVERHEAD;
            recent.entries.push_back(Entry { number: recent.last, ..entry });
            while let Some(oldest) = recent.entries.pop_front_if(|_| recent.bytes > RECENT) {
                recent.bytes -= oldest.text.len() + OVERHEAD;
            }
            recent.charge.resize(recent.bytes as u64);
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
    rate: u64,
    since: Instant,
    spent: u64,
}

impl Allowance {
    fn new(rate: u64, now: Instant) -> Self {
        Self { rate, since: now, spent: 0 }
    }

    fn spend(&mut self, cost: u64, now: Instant) -> bool {
        if now.duration_since(self.since) >= Duration::from_secs(1) {
            (self.since, self.spent) = (now, 0);
        }
        self.spent < self.rate && {
            self.spent += cost;
            true
        }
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
    fn a_flood_is_cut_until_the_next_second() {
        let start = Instant::now();
        let mut allowance = Allowance::new(1000, start);
        assert_eq!((0..10).filter(|_| allowance.spend(250, start)).count(), 4);
        assert!(allowance.spend(1, start + Duration::from_secs(1)));
    }
}
