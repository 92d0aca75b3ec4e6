//! An app's stored data, as its guests use it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::Failure;

/// Each is atomic, and one that writes is on disk before it is answered.
#[derive(Clone, Debug)]
pub enum Operation {
    Get {
        key: String,
    },
    Set {
        key: String,
        value: Bytes,
        ttl: Option<Duration>,
    },
    /// `Done` says whether there was such a key.
    Delete {
        key: String,
    },
    /// On a number in decimal text. `ttl` applies only if it makes the key.
    Increment {
        key: String,
        by: i64,
        ttl: Option<Duration>,
    },
    /// `None` stands for no such key. `Done` says whether the value was `old`.
    Swap {
        key: String,
        old: Option<Bytes>,
        new: Option<Bytes>,
        ttl: Option<Duration>,
    },
    /// The keys with this prefix that come after `after`, less the first `skip` of them.
    List {
        prefix: String,
        after: Option<String>,
        skip: u64,
        limit: u32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Value(Option<Bytes>),
    Done(bool),
    Number(i64),
    Keys { keys: Vec<String>, has_more: bool },
}

/// Each operation has one kind of outcome, which its caller takes with one of these.
impl Outcome {
    pub fn value(self) -> Option<Vec<u8>> {
        if let Self::Value(value) = self { value.map(Vec::from) } else { None }
    }

    pub fn is_done(self) -> bool {
        self == Self::Done(true)
    }

    pub fn number(self) -> i64 {
        if let Self::Number(number) = self { number } else { 0 }
    }

    pub fn keys(self) -> (Vec<String>, bool) {
        if let Self::Keys { keys, has_more } = self { (keys, has_more) } else { Default::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

#[derive(Debug, Default)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    pub changed: u64,
}

pub struct Query {
    pub text: String,
    /// `None` for a script of any number of statements, whose rows are dropped.
    pub parameters: Option<Vec<Value>>,
    /// How long it may run, and how much memory it and its rows may take.
    pub time: Duration,
    pub memory: usize,
}

/// One call's use of the app's SQL database. Dropping it stops its query and rolls back its transaction.
pub trait Sql: Send {
    /// Also returns how long it ran.
    fn run(&mut self, query: Query) -> BoxFuture<'_, (Result<Rows, Failure>, Duration)>;
}

pub type Secrets = arc_swap::ArcSwap<BTreeMap<String, String>>;

/// Takes a note to the same app on every node of a fleet, this one too. All of them get notes in one order.
pub type Relay = Box<dyn Fn(&[u8]) -> Result<(), Failure> + Send + Sync>;

pub trait Data: Send + Sync {
    /// A key's value, if that is known without waiting.
    fn peek(&self, key: &str) -> Option<Option<Bytes>>;
    fn apply(&self, operation: Operation) -> BoxFuture<'_, Result<Outcome, Failure>>;
    fn sql(self: Arc<Self>) -> Box<dyn Sql>;
    fn secrets(&self) -> &Arc<Secrets>;
}
