//! Checks a request's head, and gives it the one shape that it has on every protocol.

use bytesize::ByteSize;
use hostler_core::{Capabilities, Cause, Failure, Upgrade, fields, path};
use http::header::{
    CONNECTION, COOKIE, EXPECT, Entry, HOST, HeaderMap, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Uri, Version};

use crate::Limits;
use crate::session::Session;
use crate::tunnel::Connect;

pub(crate) fn capabilities<B>(request: &http::Request<B>, session: &Session) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.trailers = request.version() > Version::HTTP_11 || lists(request.headers(), TE, "trailers");
    capabilities.extended_connect = request.version() > Version::HTTP_11;
    capabilities.early_hints = request.version() >= Version::HTTP_11;
    capabilities.datagrams = session.has_datagrams;
    capabilities
}

/// hyper answers this itself on HTTP/1.1.
pub(crate) fn expects_continue(parts: &Parts) -> bool {
    parts.version > Version::HTTP_11 && lists(&parts.headers, EXPECT, "100-continue")
}

/// Gives an extended CONNECT the shape of an HTTP/1.1 upgrade, and returns what either asks for.
pub(crate) fn upgrade<B>(request: &mut http::Request<B>) -> Option<Box<Upgrade>> {
    if request.method() == Method::CONNECT {
        let Connect { protocol, streams } = request.extensions_mut().remove()?;
        *request.method_mut() = Method::GET;
        return Some(Upgrade::new(&protocol, request, streams));
    }
    // hyper attaches this only to an HTTP/1.1 request with an `Upgrade` field.
    request.extensions_mut().remove::<hyper::upgrade::OnUpgrade>()?;
    let protocol = request.headers().get(UPGRADE)?.to_str().ok()?.split(',').next()?;
    (request.method() == Method::GET && lists(request.headers(), CONNECTION, "upgrade"))
        .then(|| Upgrade::new(protocol.trim(), request, None))
}

fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    if !fields::has(headers, &name) {
        return false;
    }
    let lists = headers.get_all(name).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}

/// Returns the declared length of the body.
pub(crate) fn admit(parts: &mut Parts, session: &Session) -> Result<Option<u64>, Failure> {
    let limits = &session.rules.limits;
    if parts.method == Method::CONNECT {
        return Err(Cause::Unsupported.into());
    }
    if parts.uri.path_and_query().map_or(0, |target| target.as_str().len()) as u64 > limits.uri.as_u64() {
        return Err(Cause::UriTooLong.because(format!("the limit is {}", limits.uri)));
    }
    let authority = authority(parts, session)?;
    let mut uri = std::mem::take(&mut parts.uri).into_parts();
    // The connection decides the scheme, so a client cannot claim TLS that it does not have.
    uri.scheme = Some(if session.connection.secure { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = Some(authority);
    uri.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    parts.uri = Uri::from_parts(uri).map_err(|error| Cause::Malformed.because(error.to_string()))?;
    if !(parts.method == Method::OPTIONS && parts.uri.path() == "*") {
        path::normalise_uri(&mut parts.uri)?;
    }

    let headers = &mut parts.headers;
    // hyper undoes `chunked` only, and would hand over a body that is still in any other coding.
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    if fields::has(headers, &TRANSFER_ENCODING) && !headers.get_all(TRANSFER_ENCODING).iter().all(is_chunked)
    {
        return Err(Cause::Unsupported.into());
    }
    join_cookies(headers);
    admit_fields(headers, limits)?;
    let length =
        fields::content_length(headers).map_err(|_| Cause::Malformed.because("bad Content-Length"))?;
    match length {
        Some(length) if length > limits.body.as_u64() => Err(too_large(limits.body)),
        length => Ok(length),
    }
}

/// Applies to trailers too.
pub(crate) fn admit_fields(headers: &mut HeaderMap, limits: &Limits) -> Result<(), Failure> {
    if headers.len() > Limits::FIELDS || fields::size(headers) as u64 > limits.headers.as_u64() {
        return Err(too_many_fields(limits));
    }
    fields::strip(headers);
    Ok(())
}

pub(crate) fn too_many_fields(limits: &Limits) -> Failure {
    Cause::HeadersTooLarge.because(format!("the limit is {} in {} fields", limits.headers, Limits::FIELDS))
}

pub(crate) fn too_large(limit: ByteSize) -> Failure {
    Cause::BodyTooLarge.because(format!("the limit is {limit}"))
}

fn authority(parts: &mut Parts, session: &Session) -> Result<Authority, Failure> {
    let malformed = |why: &'static str| Cause::Malformed.because(why);
    if has_repeats(&parts.headers) && parts.headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(malformed("there is more than one Host field"));
    }
    let plain = |authority: Authority| match authority.as_str().contains('@') {
        true => Err(malformed("the authority has a user name")),
        false => Ok(authority),
    };
    match (parts.uri.authority(), parts.headers.remove(HOST)) {
        // RFC 9112 §3.2.2 lets an absolute target overrule `Host`; RFC 9113 §8.3.1 wants the two to agree.
        (Some(authority), Some(host))
            if parts.version > Version::HTTP_11
                && !host.as_bytes().eq_ignore_ascii_case(authority.as_str().as_bytes()) =>
        {
            Err(malformed("Host and :authority differ"))
        }
        (Some(authority), _) => plain(authority.clone()),
        (None, Some(host)) => match &mut *session.authority.lock() {
            Some(last) if host == last.as_str() => Ok(last.clone()),
            last => {
                let parsed = host.as_bytes().try_into().map_err(|_| malformed("Host is not a host name"))?;
                Ok(last.insert(plain(parsed)?).clone())
            }
        },
        (None, None) if parts.version == Version::HTTP_10 => Ok(Authority::from_static("localhost")),
        (None, None) => Err(malformed("there is no Host field")),
    }
}

/// HTTP/2 and HTTP/3 clients split `Cookie` into one field for each cookie (RFC 9113 §8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    if !has_repeats(headers) {
        return;
    }
    let Ok(Entry::Occupied(mut cookies)) = headers.try_entry(COOKIE) else { return };
    let joined = cookies.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
    if let Ok(joined) = HeaderValue::try_from(joined) {
        cookies.insert(joined);
    }
}

fn has_repeats(headers: &HeaderMap) -> bool {
    headers.len() > headers.keys_len()
}
