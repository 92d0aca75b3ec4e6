//! The usual kinds of reply.
//!
//! ```
//! use hostler_sdk::{ServerEvent, reply};
//!
//! let response = reply::events(|out| Ok(out.event(ServerEvent::new("a\nid: b").id(1))?));
//! assert_eq!(response.into_body().text().unwrap(), "id: 1\ndata: a\ndata: id: b\n\n");
//! ```

use http::header::{CACHE_CONTROL, CONTENT_TYPE, IF_NONE_MATCH, IF_RANGE, LINK, LOCATION, RANGE};
use http::{HeaderMap, HeaderValue, Method};

use crate::bindings::hostler::http::streaming;
use crate::{Body, BoxError, Error, Response, Writer, wire};

fn of_type(kind: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn text(text: impl Into<String>) -> Response {
    of_type("text/plain; charset=utf-8", text.into().into())
}

/// Nothing is escaped.
pub fn html(page: impl Into<String>) -> Response {
    of_type("text/html; charset=utf-8", page.into().into())
}

#[cfg(feature = "json")]
pub fn json(value: &impl serde::Serialize) -> Result<Response, Error> {
    Ok(of_type("application/json", serde_json::to_vec(value).map_err(crate::error::unwrap)?.into()))
}

/// 303 See Other, which is what follows a form.
pub fn redirect(location: &str) -> Result<Response, Error> {
    http::Response::builder()
        .status(303)
        .header(LOCATION, location)
        .body(Body::empty())
        .map_err(crate::error::unwrap)
}

/// Server-sent events that the guest writes, with [`Writer::event`]. It holds an instance for as long as it lasts; for a
/// stream that mostly waits, use [`socket::event_stream`](crate::socket::event_stream). The host adds keep-alives.
pub fn events(write: impl FnOnce(&mut Writer) -> Result<(), BoxError> + Send + 'static) -> Response {
    live("text/event-stream", Body::from_fn(write))
}

/// A value on each line, from `Writer::json_line`, which needs the `json` feature.
pub fn ndjson(write: impl FnOnce(&mut Writer) -> Result<(), BoxError> + Send + 'static) -> Response {
    live("application/x-ndjson", Body::from_fn(write))
}

fn live(kind: &'static str, body: Body) -> Response {
    let mut response = of_type(kind, body);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Where an event stream should go on from, for a client that is connecting again.
pub fn last_event_id<B>(request: &http::Request<B>) -> Option<&str> {
    str::from_utf8(request.headers().get("last-event-id")?.as_bytes()).ok()
}

/// One of the app's `files`, such as `public/index.html`, with its type, its tag and the range that the request asks
/// for; or a 404. Its bytes never enter the guest, and no path leads outside those files.
pub fn file<B>(request: &http::Request<B>, path: &str) -> Result<Response, Error> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let conditions = request
        .headers()
        .iter()
        .filter(|(name, _)| is_read && [RANGE, IF_RANGE, IF_NONE_MATCH].contains(name));
    let conditions: HeaderMap = conditions.map(|(name, value)| (name.clone(), value.clone())).collect();
    wire::response(streaming::file(path, &wire::fields(&conditions))?)
}

/// Sends 103 Early Hints now, with links such as `</app.css>; rel=preload; as=style`, and says whether the client can
/// take them. It may be called several times.
pub fn early_hints(links: &[&str]) -> Result<bool, Error> {
    let field = |link: &&str| {
        Ok((LINK, link.parse().map_err(|_| Error::Invalid("a link has a control character".into()))?))
    };
    streaming::early_hints(&wire::fields(&links.iter().map(field).collect::<Result<_, Error>>()?))
}
