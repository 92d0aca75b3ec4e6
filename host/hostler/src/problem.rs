//! Errors for people: what is wrong, where, and what to do next.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term;
use hostler_sandbox::LoadError;
use http::StatusCode;
use serde::de::DeserializeOwned;

/// A file that a person wrote.
#[derive(Debug)]
pub(crate) struct Text {
    pub name: String,
    pub content: String,
}

impl Text {
    pub fn new(name: String, bytes: bytes::Bytes) -> Result<Arc<Self>, Problem> {
        let not_text = |_| Problem::new(format!("{name} is not UTF-8 text")).remedy("save it as UTF-8");
        let content = String::from_utf8(bytes.into()).map_err(not_text)?;
        Ok(Arc::new(Self { name, content }))
    }

    pub fn at(self: &Arc<Self>, span: Range<usize>) -> Place {
        Place { file: self.clone(), span }
    }

    pub fn parse<T: DeserializeOwned>(self: &Arc<Self>) -> Result<T, Problem> {
        toml::from_str(&self.content)
            .map_err(|error| self.at(error.span().unwrap_or(0..0)).problem(error.message()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    file: Arc<Text>,
    span: Range<usize>,
}

impl Place {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: Some(self.clone()), ..Problem::new(message) }
    }

    pub fn blame(&self, subject: &str, error: LoadError) -> Problem {
        self.problem(format!("{subject}: {}", error.problem)).remedy(error.remedy)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.file.content.bytes().take(self.span.start).filter(|byte| *byte == b'\n').count() + 1;
        write!(f, "{}:{line}", self.file.name)
    }
}

/// Displays as a whole report, from `error:` on.
pub struct Problem {
    message: String,
    place: Option<Place>,
    remedy: Option<String>,
    /// What the admin API answers with.
    pub(crate) status: StatusCode,
    /// A fleet's database is out of reach.
    pub(crate) is_away: bool,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            place: None,
            remedy: None,
            status: StatusCode::UNPROCESSABLE_ENTITY,
            is_away: false,
        }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// The change may succeed once this node has caught up with the others.
    pub(crate) fn stale() -> Self {
        Self::new("this node has not caught up with the rest of the fleet")
            .remedy("try again")
            .status(StatusCode::PRECONDITION_FAILED)
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.status == StatusCode::PRECONDITION_FAILED
    }

    /// For callers of the admin API. Where the database is, and why it refuses, is only in the server's log.
    pub(crate) fn told(&self) -> String {
        let remedy = "a change that was under way may have been made, so look before you repeat it";
        if self.is_away {
            Self::new("the database is out of reach").remedy(remedy).to_string()
        } else {
            self.to_string()
        }
    }

    /// For an error that names its own file and remedy.
    pub(crate) fn of(error: impl fmt::Display) -> Self {
        Self::new(error.to_string())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A file with no name is one that Hostler wrote itself.
        let place = self.place.as_ref().filter(|place| !place.file.name.is_empty());
        let file = place
            .map_or(SimpleFile::new("", ""), |place| SimpleFile::new(&place.file.name, &place.file.content));
        let diagnostic = Diagnostic::error()
            .with_message(&self.message)
            .with_labels_iter(place.map(|place| Label::primary((), place.span.clone())))
            .with_notes_iter(self.remedy.clone());
        match term::emit_into_string(&term::Config::default(), &file, &diagnostic) {
            Ok(report) => f.write_str(report.trim_end()),
            Err(_) => write!(f, "error: {}", self.message),
        }
    }
}

impl fmt::Debug for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Problem {}

impl From<hostler_store::Error> for Problem {
    fn from(error: hostler_store::Error) -> Self {
        let remedy = match error {
            hostler_store::Error::TooNew(_) => {
                "run the newer Hostler that wrote it, or choose another --state"
            }
            hostler_store::Error::Refused(_) => return Self::of(error),
            hostler_store::Error::OverBudget(_) => {
                let remedy = "remove an app, or ask the operator for more; files that no version lists go after 10 minutes";
                return Self::of(error).remedy(remedy).status(StatusCode::INSUFFICIENT_STORAGE);
            }
            hostler_store::Error::Stale => return Self::stale(),
            hostler_store::Error::Away(_) => {
                let remedy = "check the database and its URL";
                return Self {
                    is_away: true,
                    ..Self::of(error).remedy(remedy).status(StatusCode::SERVICE_UNAVAILABLE)
                };
            }
            hostler_store::Error::Postgres(_) => "nothing was changed; see the database's own log",
            _ => "nothing was changed; check that the state folder is writable and its disk has room",
        };
        Self::of(error).remedy(remedy).status(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

/// `"a", "b" and "c"`, or `none`.
pub(crate) fn list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    match &names.into_iter().take(30).map(|name| format!("{:?}", name.as_ref())).collect::<Vec<_>>()[..] {
        [] => "none".into(),
        [only] => only.clone(),
        [most @ .., last] => format!("{} and {last}", most.join(", ")),
    }
}
