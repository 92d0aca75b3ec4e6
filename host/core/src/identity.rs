//! Who the caller is. Only the host's own layers make these.

use http::HeaderValue;
use parking_lot::Mutex;

use crate::{Cause, Failure};

/// What a verified token says.
#[derive(Debug)]
pub struct Identity {
    /// A JSON object, in ASCII.
    pub claims: HeaderValue,
    /// The issuer and the subject.
    pub name: String,
    pub scopes: Vec<String>,
}

/// The text that a client's signed cookie holds.
#[derive(Debug, Default)]
pub struct Session(Mutex<(Option<String>, bool)>);

impl Session {
    /// With its signature and in base64, this fits the 4,096 bytes that browsers keep of a cookie.
    pub const MAX: usize = 2800;

    pub fn new(text: Option<String>) -> Self {
        Self(Mutex::new((text, false)))
    }

    pub fn get(&self) -> Option<String> {
        self.0.lock().0.clone()
    }

    /// Empty text clears it.
    pub fn set(session: Option<&Self>, text: String) -> Result<(), Failure> {
        let session = session
            .ok_or(Cause::Crashed.because("it set a session, and the route has no `session` layer"))?;
        if text.len() > Self::MAX || text.chars().any(|c| c.is_ascii_control()) {
            return Err(Cause::Crashed.because(format!("a session is one line of up to {} bytes", Self::MAX)));
        }
        *session.0.lock() = (Some(text).filter(|text| !text.is_empty()), true);
        Ok(())
    }

    pub fn is_changed(&self) -> bool {
        self.0.lock().1
    }
}
