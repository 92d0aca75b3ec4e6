//! The `context` and `metrics` interfaces: facts about the current request, and what a guest counts.

use hostler_core::{Protocol, Session};
use wasmtime::Result;

use super::bindings::hostler::http::context::{self, Capabilities, Connection};
use super::bindings::hostler::http::metrics;
use super::wit::Error;
use super::{Answer, answer};
use crate::state::State;

const RESERVED_KEYS: &str = "hostler.";
/// All the values of one request: their number, and their bytes with their keys'.
const MAX_VALUES: usize = 128;
const MAX_VALUE_BYTES: usize = 64 * 1024;

impl context::Host for State {
    fn current_connection(&mut self) -> Result<Connection> {
        let facts = self.request()?.facts();
        let (exchange, connection) = (&facts.exchange, &facts.exchange.connection);
        let flag = |is_set, flag| if is_set { flag } else { Capabilities::empty() };
        Ok(Connection {
            protocol: match connection.protocol {
                Protocol::Http1 => context::Protocol::Http1,
                Protocol::Http2 => context::Protocol::Http2,
                Protocol::Http3 => context::Protocol::Http3,
            },
            capabilities: flag(exchange.capabilities.trailers, Capabilities::TRAILERS)
                | flag(exchange.capabilities.extended_connect, Capabilities::EXTENDED_CONNECT)
                | flag(exchange.capabilities.early_hints, Capabilities::EARLY_HINTS)
                | flag(exchange.capabilities.datagrams, Capabilities::DATAGRAMS),
            peer: facts.client().peer.to_string(),
            certificate: connection.certificate.as_deref().map(Vec::from),
        })
    }

    fn request_id(&mut self) -> Result<String> {
        Ok(self.request()?.call.exchange.id().into())
    }

    fn mount(&mut self) -> Result<String> {
        Ok(self.request()?.facts().mount.as_deref().unwrap_or_default().into())
    }

    fn route(&mut self) -> Result<String> {
        Ok(self.request()?.facts().route.as_deref().unwrap_or_default().into())
    }

    fn params(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self
            .request()?
            .facts()
            .params
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect())
    }

    fn config(&mut self, key: String) -> Result<Option<String>> {
        Ok(self.app().config.get(&key).cloned())
    }

    fn secret(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.app().secret(&name))
    }

    fn setting(&mut self, key: String) -> Result<Option<String>> {
        Ok(self.request()?.call.site.settings.get(&key).cloned())
    }

    fn expire_at(&mut self, seconds: u64) -> Result<()> {
        self.request()?.call.exchange.expire_at(seconds);
        Ok(())
    }

    fn claims(&mut self) -> Result<Option<String>> {
        let identity = self.request()?.facts().identity.as_ref();
        Ok(identity.and_then(|identity| identity.claims.to_str().ok()).map(Into::into))
    }

    fn session(&mut self) -> Result<Option<String>> {
        Ok(self.request()?.facts().session.as_deref().and_then(Session::get))
    }

    fn set_session(&mut self, text: String) -> Answer<()> {
        answer(Session::set(self.request()?.facts().session.as_deref(), text))
    }

    fn get(&mut self, key: String) -> Result<Option<String>> {
        Ok(self.request()?.facts().get(&key).map(Into::into))
    }

    fn set(&mut self, key: String, value: String) -> Result<Result<(), Error>> {
        let facts = self.request()?.facts();
        let others = facts.values.iter().filter(|(name, _)| *name != key);
        let bytes = others.clone().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            + key.len()
            + value.len();
        if key.starts_with(RESERVED_KEYS) {
            return Ok(Err(Error::Denied));
        }
        if others.count() >= MAX_VALUES || bytes > MAX_VALUE_BYTES {
            return Ok(Err(Error::TooLarge));
        }
        facts.set(key, value);
        Ok(Ok(()))
    }
}

impl metrics::Host for State {
    fn count(&mut self, name: String, labels: Vec<(String, String)>, by: f64) -> Answer<()> {
        answer(self.app().meter.own.count(&name, labels, by))
    }

    fn observe(
        &mut self,
        name: String,
        labels: Vec<(String, String)>,
        value: f64,
        bounds: Vec<f64>,
    ) -> Answer<()> {
        answer(self.app().meter.own.observe(&name, labels, value, &bounds))
    }
}
