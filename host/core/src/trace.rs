//! W3C trace context, and the spans of a request.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::sync::mpsc;

use crate::{Facts, Handler, Request, fields};

const PARENT: HeaderName = HeaderName::from_static("traceparent");
const STATE: HeaderName = HeaderName::from_static("tracestate");
/// What W3C Trace Context §3.3.1.5 asks everyone to pass on.
const MAX_STATE: usize = 512;
const MAX_ATTRIBUTE: usize = 512;

/// Where finished spans go. One that finds the queue full is dropped.
#[derive(Clone, Debug)]
pub struct Tracer {
    pub queue: mpsc::Sender<Record>,
    /// The part of new traces that is recorded. One that a caller began keeps the caller's choice.
    pub sample: f64,
}

/// A place in a trace.
#[derive(Clone, Debug)]
pub struct Context {
    trace: Arc<Trace>,
    /// Zero before the first span.
    span: u64,
}

#[derive(Debug)]
struct Trace {
    id: u128,
    is_sampled: bool,
    state: Option<HeaderValue>,
    queue: Option<mpsc::Sender<Record>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Role {
    Server,
    #[default]
    Internal,
    Client,
}

#[derive(Debug)]
pub enum Attribute {
    Text(String),
    Number(i64),
}

#[derive(Debug)]
pub struct Record {
    pub trace: u128,
    pub id: u64,
    /// Zero for a root.
    pub parent: u64,
    pub role: Role,
    pub name: String,
    pub start: SystemTime,
    pub end: SystemTime,
    pub attributes: Vec<(&'static str, Attribute)>,
    pub has_failed: bool,
}

/// It ends when it is dropped.
pub struct Span(Option<Box<(Record, Arc<Trace>)>>);

/// The trace, the parent and the sampled flag. A later version may have more fields.
fn parse(field: &[u8]) -> Option<(u128, u64, bool)> {
    let mut parts = str::from_utf8(field).ok()?.split('-');
    let mut number = |digits| {
        let is_hex = |part: &&str| {
            part.len() == digits && part.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
        };
        u128::from_str_radix(parts.next().filter(is_hex)?, 16).ok()
    };
    let (version, trace, span, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || parts.next().is_none());
    is_valid.then_some((trace, span as u64, flags & 1 == 1))
}

impl Context {
    /// Joins the caller's trace, or begins one if spans are wanted. False if it has done neither.
    pub fn enter(request: &mut Request, tracer: Option<&Tracer>) -> bool {
        let headers = request.headers();
        if tracer.is_none() && !fields::has(headers, &PARENT) {
            return false;
        }
        let mut parents = headers.get_all(PARENT).into_iter();
        let parent =
            parents.next().filter(|_| parents.next().is_none()).and_then(|field| parse(field.as_bytes()));
        let state = Vec::from_iter(fields::members(headers, &STATE)).join(",");
        let state = Some(state).filter(|state| parent.is_some() && (1..=MAX_STATE).contains(&state.len()));
        let new = || tracer.map(|tracer| (fastrand::u128(1..), 0, fastrand::f64() < tracer.sample));
        let facts = Facts::of(request.extensions_mut());
        if let Some((id, span, is_sampled)) = parent.or_else(new).filter(|_| facts.trace.is_none()) {
            let queue = tracer.filter(|_| is_sampled).map(|tracer| tracer.queue.clone());
            let trace = Trace { id, is_sampled, state: state.and_then(|state| state.try_into().ok()), queue };
            facts.exchange.set_trace(id);
            let span = if span == 0 && !is_sampled { fastrand::u64(1..) } else { span };
            facts.trace = Some(Self { trace: trace.into(), span });
        }
        facts.trace.is_some()
    }

    pub fn inject(&self, headers: &mut HeaderMap) {
        let Trace { id, is_sampled, state, .. } = &*self.trace;
        let parent = format!("00-{id:032x}-{:016x}-{:02x}", self.span, u8::from(*is_sampled));
        _ = parent.try_into().map(|parent| headers.try_insert(PARENT, parent));
        headers.remove(STATE);
        state.clone().map(|state| headers.try_insert(STATE, state));
    }
}

impl Span {
    /// Begins a span, and makes it the parent of those that begin from these facts. `None` if none is recorded.
    #[inline]
    pub fn begin(facts: &mut Facts, role: Role) -> Option<Self> {
        let context = facts.trace.as_mut().filter(|context| context.trace.queue.is_some())?;
        let (id, start) = (fastrand::u64(1..), SystemTime::now());
        let (trace, parent) = (context.trace.id, std::mem::replace(&mut context.span, id));
        let (name, attributes, has_failed) = Default::default();
        let record = Record { trace, id, parent, role, name, start, end: start, attributes, has_failed };
        Some(Self(Some(Box::new((record, context.trace.clone())))))
    }

    /// A span with what OpenTelemetry's HTTP conventions ask of either side. A query may hold secrets, so it is left out.
    #[inline]
    pub fn of_request(request: &mut Request, role: Role) -> Option<Self> {
        let mut span = Self::begin(Facts::of(request.extensions_mut()), role)?;
        let (method, uri) = (request.method().as_str(), request.uri());
        let is_known = "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH QUERY"
            .split(' ')
            .any(|known| known == method);
        span.extend_name(if is_known { method } else { "HTTP" });
        span.text("http.request.method", if is_known { method } else { "_OTHER" });
        span.text("server.address", uri.host().unwrap_or_default());
        span.text("url.scheme", uri.scheme_str().unwrap_or_default());
        span.text("url.path", uri.path());
        Some(span)
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Record)) {
        if let Some(open) = &mut self.0 {
            edit(&mut open.0);
        }
    }

    pub fn extend_name(&mut self, word: &str) {
        self.edit(|record| record.name = format!("{} {word}", record.name).trim_start().to_owned());
    }

    pub fn text(&mut self, key: &'static str, text: &str) {
        let text = Attribute::Text(text[..text.floor_char_boundary(MAX_ATTRIBUTE)].into());
        self.edit(|record| record.attributes.push((key, text)));
    }

    pub fn fail(&mut self) {
        self.edit(|record| record.has_failed = true);
    }

    /// A 4xx is a failure only to the side that sent the request.
    pub fn answered(&mut self, status: StatusCode) {
        let status = status.as_u16();
        self.edit(|record| {
            record.attributes.push(("http.response.status_code", Attribute::Number(status.into())));
            record.has_failed |= status >= if matches!(record.role, Role::Client) { 400 } else { 500 };
        });
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let Some((record, trace)) = self.0.take().map(|open| *open) else { return };
        if let Some(queue) = &trace.queue {
            _ = queue.try_send(Record { end: SystemTime::now(), ..record });
        }
    }
}

/// Gives each request to `client` a span, until its response's head, and tells the other side of it.
pub fn outbound(client: Handler) -> Handler {
    Handler::from_fn(move |mut request| {
        if request.extensions().get::<Facts>().is_none_or(|facts| facts.trace.is_none()) {
            return client.handle(request);
        }
        let mut span = Span::of_request(&mut request, Role::Client);
        let context = Facts::of(request.extensions_mut()).trace.clone();
        context.inspect(|context| context.inject(request.headers_mut()));
        Box::pin(
            client
                .handle(request)
                .inspect(move |response| span.iter_mut().for_each(|span| span.answered(response.status()))),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_survives_the_round_trip_and_damage_is_refused() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let (id, span, is_sampled) = (rng.u128(1..), rng.u64(1..), rng.bool());
            let mut headers = HeaderMap::new();
            Context { trace: Trace { id, is_sampled, state: None, queue: None }.into(), span }
                .inject(&mut headers);
            let mut field = headers[PARENT].as_bytes().to_vec();
            assert_eq!(parse(&field), Some((id, span, is_sampled)));
            assert_eq!(parse(&[b"01", &field[2..], b"-more"].concat()), Some((id, span, is_sampled)));
            assert_eq!(parse(&[&field[..], b"-more"].concat()), None);
            let at = rng.usize(..field.len());
            field[at] = *rng.choice(b"A+ g").unwrap();
            assert_eq!(parse(&field), None);
        }
        assert_eq!(parse(format!("00-{:032}-{:016}-01", 0, 1).as_bytes()), None);
    }
}
