//! The words between the host's MCP endpoint and the guests that answer for it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Extensions;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tool,
    Resource,
    Prompt,
    Completion,
}

/// As the WIT has it.
#[derive(Clone, Debug)]
pub struct Question {
    pub kind: Kind,
    pub name: String,
    pub arguments: String,
    pub capabilities: String,
    pub answers: Option<String>,
    pub state: Option<String>,
}

pub trait Provider: Send + Sync {
    /// The result in JSON, or `None` if it has no such thing. `extensions` are those of the request that asks.
    fn answer(
        self: Arc<Self>,
        question: Question,
        extensions: Extensions,
    ) -> BoxFuture<'static, Result<Option<String>, Failure>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// What goes to a client before its result.
pub enum Remark {
    Progress {
        done: f64,
        total: Option<f64>,
        message: Option<String>,
    },
    Log(Level, String),
    /// A whole JSON-RPC message.
    Request(String),
}

/// The extension of a request that is an MCP call.
#[derive(Clone)]
pub struct Audience {
    pub remarks: mpsc::Sender<Remark>,
    pub wants_progress: bool,
    /// The least that it wants logged.
    pub level: Option<Level>,
}

impl Audience {
    pub fn wants(&self, remark: &Remark) -> bool {
        match remark {
            Remark::Progress { .. } => self.wants_progress,
            Remark::Log(level, _) => self.level.is_some_and(|least| *level >= least),
            Remark::Request(_) => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Tools,
    Prompts,
    Resources,
    Resource(String),
}

pub type Announce = Arc<dyn Fn(Change) + Send + Sync>;
