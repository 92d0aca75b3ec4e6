//! Stands in for the host in native unit tests.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::context::{Capabilities, Connection, Protocol};

/// What the [`context`](crate::context) functions answer on this thread.
///
/// ```
/// use hostler_sdk::{context, testing::Context};
///
/// Context::default().config("currency", "EUR").param("id", "7").enter();
/// assert_eq!(context::param("id").as_deref(), Some("7"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub connection: Option<Connection>,
    pub mount: String,
    pub route: String,
    pub params: Vec<(String, String)>,
    pub config: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    pub settings: BTreeMap<String, String>,
    pub values: BTreeMap<String, String>,
    pub claims: Option<String>,
    pub session: Option<String>,
    /// In seconds since 1970.
    pub expiry: Option<u64>,
}

thread_local!(static CURRENT: RefCell<Context> = RefCell::default());

impl Context {
    pub fn param(mut self, name: &str, value: &str) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.config.insert(key.into(), value.into());
        self
    }

    pub fn setting(mut self, key: &str, value: &str) -> Self {
        self.settings.insert(key.into(), value.into());
        self
    }

    /// The thread's context, with what the guest has set in it.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Makes this the thread's context. Each test has a thread of its own.
    pub fn enter(self) {
        CURRENT.set(self);
    }
}

pub(crate) mod host {
    use super::{CURRENT, Capabilities, Connection, Protocol};
    use crate::Error;

    pub fn current_connection() -> Connection {
        CURRENT.with_borrow(|it| it.connection.clone()).unwrap_or(Connection {
            protocol: Protocol::Http1,
            capabilities: Capabilities::empty(),
            peer: "local".into(),
            certificate: None,
        })
    }

    pub fn request_id() -> String {
        "test".into()
    }

    pub fn mount() -> String {
        CURRENT.with_borrow(|it| it.mount.clone())
    }

    pub fn route() -> String {
        CURRENT.with_borrow(|it| it.route.clone())
    }

    pub fn params() -> Vec<(String, String)> {
        CURRENT.with_borrow(|it| it.params.clone())
    }

    pub fn config(key: &str) -> Option<String> {
        CURRENT.with_borrow(|it| it.config.get(key).cloned())
    }

    pub fn secret(name: &str) -> Option<String> {
        CURRENT.with_borrow(|it| it.secrets.get(name).cloned())
    }

    pub fn setting(key: &str) -> Option<String> {
        CURRENT.with_borrow(|it| it.settings.get(key).cloned())
    }

    pub fn expire_at(seconds: u64) {
        CURRENT.with_borrow_mut(|it| {
            it.expiry = Some(it.expiry.map_or(seconds, |earlier| earlier.min(seconds)))
        });
    }

    pub fn claims() -> Option<String> {
        CURRENT.with_borrow(|it| it.claims.clone())
    }

    pub fn session() -> Option<String> {
        CURRENT.with_borrow(|it| it.session.clone())
    }

    pub fn set_session(text: &str) -> Result<(), Error> {
        CURRENT.with_borrow_mut(|it| it.session = (!text.is_empty()).then(|| text.into()));
        Ok(())
    }

    pub fn get(key: &str) -> Option<String> {
        CURRENT.with_borrow(|it| it.values.get(key).cloned())
    }

    pub fn set(key: &str, value: &str) -> Result<(), Error> {
        if key.starts_with("hostler.") {
            return Err(Error::Denied);
        }
        CURRENT.with_borrow_mut(|it| it.values.insert(key.into(), value.into()));
        Ok(())
    }
}
