//! Facts about the current request, and the app's configuration. No client or other guest can forge them.
//!
//! In a native test they come from `testing::Context`.

use crate::Error;
#[cfg(target_arch = "wasm32")]
use crate::bindings::hostler::http::context as host;
pub use crate::bindings::hostler::http::context::{Capabilities, Connection, Protocol};
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::host;

pub fn connection() -> Connection {
    host::current_connection()
}

/// The id that the app's log files this request under.
pub fn request_id() -> String {
    host::request_id()
}

/// The prefix that the host took off the path because of the app's `mount`; often empty.
pub fn mount() -> String {
    host::mount()
}

/// The matched route's path as the manifest spells it; empty before a route is chosen.
pub fn route() -> String {
    host::route()
}

/// The route's parameters, percent-decoded.
pub fn params() -> Vec<(String, String)> {
    host::params()
}

pub fn param(name: &str) -> Option<String> {
    params().into_iter().find_map(|(key, value)| (key == name).then_some(value))
}

/// From the app's `[config]`.
pub fn config(key: &str) -> Option<String> {
    host::config(key)
}

/// From `hostler secrets`.
pub fn secret(name: &str) -> Option<String> {
    host::secret(name)
}

/// From `with = { … }` where the manifest uses this component.
pub fn setting(key: &str) -> Option<String> {
    host::setting(key)
}

/// A value that an earlier layer attached.
pub fn get(key: &str) -> Option<String> {
    host::get(key)
}

/// Attaches a value for the rest of the chain. Keys under `hostler.` are the host's, and are [`Error::Denied`].
pub fn set(key: &str, value: &str) -> Result<(), Error> {
    host::set(key, value)
}

/// For a layer that has checked a token: the request's stream or socket is closed when the token expires.
pub fn expire_at(time: std::time::SystemTime) {
    host::expire_at(time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_secs()));
}

/// The claims of the token that a `bearer` or `introspect` layer has verified, as a JSON object.
pub fn claims() -> Option<String> {
    host::claims()
}

/// The text in the client's cookie, if a `session` layer has found its signature good.
pub fn session() -> Option<String> {
    host::session()
}

/// One line of up to 2,800 bytes, which the client can read and cannot change. Call it before the head goes out.
pub fn set_session(text: &str) -> Result<(), Error> {
    host::set_session(text)
}

pub fn clear_session() -> Result<(), Error> {
    host::set_session("")
}
