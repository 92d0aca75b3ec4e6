//! Checks a handshake, and makes the head that answers it.

use hostler_core::realtime::Kind;
use hostler_core::{Body, Cause, Exchange, Failure, Response, Upgrade};
use http::header::{
    HOST, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::Options;

/// The answer to a handshake that no guest or layer should see.
pub fn refusal(exchange: &Exchange, options: &Options) -> Option<Response> {
    let (kind, head) = (Kind::asked(exchange)?, &exchange.upgrade.as_ref()?.head);
    let host = || head.headers.get(HOST)?.to_str().ok();
    let authority =
        head.uri.authority().map(|authority| authority.as_str()).or_else(host).unwrap_or_default();
    // Browsers send cookies with a handshake from any page, and CORS does not apply to it.
    let is_allowed = |origin: &HeaderValue| {
        options.origins.allow(origin.to_str().unwrap_or_default(), authority, exchange.connection.secure)
    };
    if !head.headers.get_all(ORIGIN).iter().all(is_allowed) {
        return Some(
            Cause::Denied.because("the page's origin is not among the app's sockets.origins").into_response(),
        );
    }
    if kind == Kind::WebSocket
        && head.headers.get(SEC_WEBSOCKET_VERSION).is_none_or(|version| version != "13")
    {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::UPGRADE_REQUIRED;
        response.headers_mut().insert(SEC_WEBSOCKET_VERSION, 13.into());
        return Some(response);
    }
    let has_key = head.headers.get(SEC_WEBSOCKET_KEY).is_some_and(|key| key.len() == 24);
    (kind == Kind::WebSocket && !exchange.capabilities.extended_connect && !has_key)
        .then(|| Cause::Malformed.because("Sec-WebSocket-Key is missing or wrong").into_response())
}

/// The fields that accept a WebSocket. `spoken` are the guest's subprotocols, the best first.
pub fn websocket(
    upgrade: &Upgrade,
    has_key: bool,
    spoken: &[String],
    options: &Options,
) -> Result<HeaderMap, Failure> {
    let mut request = http::Request::from_parts(upgrade.head.clone(), ());
    // yawc answers only HTTP/1.1, where the rest is the same.
    request.headers_mut().entry(SEC_WEBSOCKET_KEY).or_insert(HeaderValue::from_static(""));
    // It also reads the field as a single offer, and cannot deflate with a window of 8 bits.
    let is_usable = |offer: &&str| offer.starts_with("permessage-deflate") && !offer.contains("bits=8");
    let offer = items(&upgrade.head.headers, SEC_WEBSOCKET_EXTENSIONS)
        .find(is_usable)
        .and_then(|offer| offer.parse().ok());
    request.headers_mut().insert(SEC_WEBSOCKET_EXTENSIONS, offer.unwrap_or(HeaderValue::from_static("")));
    let (answer, _) =
        yawc::WebSocket::upgrade_with_options(&mut request, crate::websocket::settings(options))
            .map_err(|error| Cause::Malformed.because(error.to_string()))?;
    let kept = [SEC_WEBSOCKET_EXTENSIONS].into_iter().chain(has_key.then_some(SEC_WEBSOCKET_ACCEPT));
    let mut headers: HeaderMap =
        kept.filter_map(|name| answer.headers().get(&name).cloned().map(|value| (name, value))).collect();

    let offered: std::collections::HashSet<&str> = items(request.headers(), SEC_WEBSOCKET_PROTOCOL).collect();
    let chosen =
        spoken.iter().find(|name| offered.contains(name.as_str())).and_then(|name| name.parse().ok());
    headers.extend(chosen.map(|name| (SEC_WEBSOCKET_PROTOCOL, name)));
    Ok(headers)
}

fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(name).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}
