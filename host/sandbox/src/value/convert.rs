//! Between the contract's records and the host's own types. Everything from a guest is checked here.

use bytes::{Buf, Bytes};
use hostler_core::{Body, Cause, Failure, Request, Response, fields};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};

use super::{Given, invalid, wit};
use crate::state::{MAX_HEAD, State};

const SMALL_REPLY: usize = 8 * 1024;

pub fn headers(block: wit::Headers) -> Result<HeaderMap, Failure> {
    headers_after(block, HeaderMap::new())
}

/// What is left of `block` after `shown`, if it begins with those.
fn skip<'a>(mut block: &'a [u8], shown: &HeaderMap) -> Option<&'a [u8]> {
    for (name, value) in shown {
        let lengths = name.as_str().len() as u64 | (value.len() as u64) << 32;
        block = block.strip_prefix(&lengths.to_le_bytes())?.strip_prefix(name.as_str().as_bytes())?;
        block = block.strip_prefix(value.as_bytes()).filter(|_| !fields::is_private(name))?;
    }
    Some(block)
}

/// A middleware mostly passes on the fields that it was `shown`, and perhaps a few more, so only those few are parsed.
/// The values share the block's memory.
fn headers_after(block: wit::Headers, shown: HeaderMap) -> Result<HeaderMap, Failure> {
    let (known, mut headers) =
        skip(&block, &shown).map_or_else(Default::default, |rest| (block.len() - rest.len(), shown));
    if known == block.len() {
        return Ok(headers);
    }
    let (mut block, mut size, mut has_private) = (Bytes::from(block), fields::size(&headers), false);
    block.advance(known);
    while !block.is_empty() {
        let lengths =
            block.try_get_u32_le().and_then(|name| Ok((name as usize, block.try_get_u32_le()? as usize)));
        let lengths = lengths.ok().filter(|(name, value)| name + value <= block.len());
        let (name_length, value_length) = lengths.ok_or_else(|| invalid("its fields are cut short"))?;
        size += name_length + value_length + fields::OVERHEAD;
        if size > MAX_HEAD {
            return Err(invalid(format_args!("its fields are over the limit of {MAX_HEAD} bytes")));
        }
        let text = &block[..name_length];
        let name = HeaderName::from_bytes(text)
            .map_err(|_| invalid(format_args!("\"{}\" is not a field name", text.escape_ascii())))?;
        block.advance(name_length);
        let value = HeaderValue::from_maybe_shared(block.split_to(value_length))
            .map_err(|_| invalid(format_args!("the value of {name} has a control character")))?;
        has_private |= fields::is_private(&name);
        headers.try_append(name, value).map_err(invalid)?;
    }
    if has_private {
        fields::strip(&mut headers);
    }
    Ok(headers)
}

pub fn wit_headers(headers: &HeaderMap) -> wit::Headers {
    let mut block = Vec::with_capacity(fields::size(headers));
    for (name, value) in headers {
        block.extend_from_slice(&(name.as_str().len() as u32).to_le_bytes());
        block.extend_from_slice(&(value.len() as u32).to_le_bytes());
        block.extend_from_slice(name.as_ref());
        block.extend_from_slice(value.as_bytes());
    }
    block
}

pub fn head(status: u16, fields: HeaderMap, body: Body) -> Result<Response, Failure> {
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(status).map_err(|_| invalid(format_args!("the status is {status}")))?;
    *response.headers_mut() = fields;
    Ok(response)
}

pub fn response(response: wit::Response, state: &mut State) -> Result<Response, Failure> {
    let (body, shown) = (body(response.body, state)?, take_shown(state));
    head(response.status, headers_after(response.headers, shown)?, body)
}

fn given(state: &mut State) -> Option<&mut Given> {
    state.current.as_mut()?.handles.given.as_deref_mut()
}

fn take_shown(state: &mut State) -> HeaderMap {
    given(state).map(|given| std::mem::take(&mut given.shown)).unwrap_or_default()
}

pub fn wit_response(response: Response, state: &mut State) -> wasmtime::Result<wit::Response> {
    let (parts, body) = response.into_parts();
    let is_empty = body.as_bytes().is_some_and(Bytes::is_empty);
    let body = if is_empty { wit::Body::Empty } else { wit::Body::Held(state.hold(body)?) };
    let headers = wit_headers(&parts.headers);
    if let Some(given) = given(state) {
        given.shown = parts.headers;
    }
    Ok(wit::Response { status: parts.status.as_u16(), headers, body })
}

/// For a caller that asked for the response, and so will read a small body that has come with it.
pub fn wit_reply(response: Response, state: &mut State) -> wasmtime::Result<wit::Response> {
    let small = response.body().as_bytes().filter(|bytes| (1..=SMALL_REPLY).contains(&bytes.len()));
    let Some(body) = small.map(|bytes| wit::Body::Bytes(bytes.to_vec())) else {
        return wit_response(response, state);
    };
    Ok(wit::Response { body, ..wit_response(response.map(|_| Body::empty()), state)? })
}

pub fn request(request: wit::Request, state: &mut State) -> Result<Request, Failure> {
    let wit::Request { method, scheme, authority, target, headers: fields, body: content } = request;
    let mut request = Request::new(body(content, state)?);
    let own = given(state).map(|given| &given.uri).filter(|own| {
        wit_scheme(own) == scheme
            && own.authority().is_some_and(|own| own.as_str() == authority)
            && own.path_and_query().is_some_and(|own| own.as_str() == target)
    });
    *request.uri_mut() = match own {
        Some(own) => own.clone(),
        None => Uri::builder()
            .scheme(if scheme == wit::Scheme::Https { Scheme::HTTPS } else { Scheme::HTTP })
            .authority(authority)
            .path_and_query(target)
            .build()
            .map_err(invalid)?,
    };
    *request.method_mut() = match method {
        wit::Method::Get => Method::GET,
        wit::Method::Head => Method::HEAD,
        wit::Method::Post => Method::POST,
        wit::Method::Put => Method::PUT,
        wit::Method::Delete => Method::DELETE,
        wit::Method::Patch => Method::PATCH,
        wit::Method::Options => Method::OPTIONS,
        wit::Method::Other(name) => name.parse().map_err(invalid)?,
    };
    *request.headers_mut() = headers_after(fields, take_shown(state))?;
    Ok(request)
}

pub fn wit_method(method: &Method) -> wit::Method {
    match *method {
        Method::GET => wit::Method::Get,
        Method::HEAD => wit::Method::Head,
        Method::POST => wit::Method::Post,
        Method::PUT => wit::Method::Put,
        Method::DELETE => wit::Method::Delete,
        Method::PATCH => wit::Method::Patch,
        Method::OPTIONS => wit::Method::Options,
        _ => wit::Method::Other(method.as_str().into()),
    }
}

pub fn wit_scheme(uri: &Uri) -> wit::Scheme {
    if uri.scheme() == Some(&Scheme::HTTPS) { wit::Scheme::Https } else { wit::Scheme::Http }
}

fn body(body: wit::Body, state: &mut State) -> Result<Body, Failure> {
    match body {
        wit::Body::Empty => Ok(Body::empty()),
        wit::Body::Bytes(bytes) => state.memory.adopt(bytes).map(Body::from),
        wit::Body::Held(handle) => {
            state.release(&handle).ok_or_else(|| invalid("its body belongs to an earlier request"))
        }
    }
}

pub fn failure(error: wit::Error) -> Failure {
    let (cause, name) = match error {
        wit::Error::Invalid(detail) => return Cause::Malformed.because(detail),
        wit::Error::Other(detail) => {
            return Cause::Crashed.because(format!("it returned an error: {detail}"));
        }
        wit::Error::Upstream(detail) => {
            return Cause::Upstream.because(format!("it returned an error: {detail}"));
        }
        // The client is shown a 409's detail, and this one names tables and columns.
        wit::Error::Conflict(_) => (Cause::Conflict, "it returned the error `conflict`"),
        wit::Error::Full => (Cause::Full, "it returned the error `full`"),
        wit::Error::Closed => (Cause::Closed, "it returned the error `closed`"),
        wit::Error::TooLarge => (Cause::BodyTooLarge, "it returned the error `too-large`"),
        wit::Error::Timeout => (Cause::Timeout, "it returned the error `timeout`"),
        wit::Error::Denied => (Cause::Denied, "it returned the error `denied`"),
        wit::Error::Unavailable => (Cause::Overloaded, "it returned the error `unavailable`"),
        wit::Error::Failed => (Cause::Crashed, "it returned the error `failed`"),
    };
    cause.because(name)
}

pub fn error(Failure { cause, detail }: Failure) -> wit::Error {
    match cause {
        Cause::Closed => wit::Error::Closed,
        Cause::BodyTooLarge => wit::Error::TooLarge,
        Cause::Timeout | Cause::Stalled => wit::Error::Timeout,
        Cause::Overloaded => wit::Error::Unavailable,
        Cause::Denied | Cause::Prohibited => wit::Error::Denied,
        Cause::Unreachable | Cause::Upstream => wit::Error::Upstream(detail.into()),
        Cause::Conflict => wit::Error::Conflict(detail.into()),
        Cause::Full => wit::Error::Full,
        Cause::Crashed if detail.is_empty() => wit::Error::Failed,
        Cause::Crashed => wit::Error::Other(detail.into()),
        _ => wit::Error::Invalid(detail.into()),
    }
}

/// `None` for failures that are ordinary answers to a middleware, such as a 404 from the router.
pub fn chain_error(failure: &Failure) -> Option<wit::Error> {
    match failure.cause {
        Cause::Crashed => Some(wit::Error::Failed),
        Cause::Closed | Cause::BodyTooLarge | Cause::Stalled => Some(error(failure.clone())),
        cause => cause.status().is_server_error().then(|| error(failure.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_survive_the_trip_and_damage_never_panics() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let field = |rng: &mut fastrand::Rng| {
                let value: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(b' '..=b'~')).collect();
                (format!("x-{}", rng.u8(..3)).parse().unwrap(), value.try_into().unwrap())
            };
            let sent: HeaderMap = (0..rng.usize(1..6)).map(|_| field(&mut rng)).collect();
            let mut block = wit_headers(&sent);
            assert_eq!(headers(block.clone()).unwrap(), sent);
            let mut more = sent.clone();
            more.extend((0..rng.usize(..2)).map(|_| field(&mut rng)));
            assert_eq!(headers_after(wit_headers(&more), sent.clone()).unwrap(), more);
            assert_eq!(headers_after(block.clone(), more).unwrap(), sent);
            assert!(headers(block[..block.len() - 1].into()).is_err());
            let at = rng.usize(..block.len());
            block[at] = rng.u8(..);
            assert!(
                headers(block).unwrap_or_default().values().all(|value| !value.as_bytes().contains(&b'\n'))
            );
        }
    }
}
