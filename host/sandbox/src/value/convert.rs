//! Between the contract's records and the host's own types. Everything from a guest is checked here.

use bytes::Bytes;
use hostler_core::{Body, Cause, Failure, Request, Response, fields};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};

use super::{invalid, wit};
use crate::state::{MAX_HEAD, State};

pub fn headers(fields: wit::Headers) -> Result<HeaderMap, Failure> {
    if fields.iter().map(|(name, value)| name.len() + value.len() + fields::OVERHEAD).sum::<usize>()
        > MAX_HEAD
    {
        return Err(invalid(format_args!("its fields are over the limit of {MAX_HEAD} bytes")));
    }
    let mut headers = HeaderMap::try_with_capacity(fields.len()).map_err(invalid)?;
    for (name, value) in fields {
        let name = HeaderName::from_bytes(name.as_bytes())
            .map_err(|_| invalid(format_args!("{name:?} is not a field name")))?;
        let value = HeaderValue::from_maybe_shared(Bytes::from(value));
        let value =
            value.map_err(|_| invalid(format_args!("the value of {name} has a control character")))?;
        headers.try_append(name, value).map_err(invalid)?;
    }
    fields::strip(&mut headers);
    Ok(headers)
}

pub fn wit_headers(headers: &HeaderMap) -> wit::Headers {
    headers.iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into())).collect()
}

pub fn head(status: u16, fields: wit::Headers, body: Body) -> Result<Response, Failure> {
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(status).map_err(|_| invalid(format_args!("the status is {status}")))?;
    *response.headers_mut() = headers(fields)?;
    Ok(response)
}

pub fn response(response: wit::Response, state: &mut State) -> Result<Response, Failure> {
    head(response.status, response.headers, body(response.body, state)?)
}

pub fn wit_response(response: Response, state: &mut State) -> wasmtime::Result<wit::Response> {
    let (parts, body) = response.into_parts();
    let is_empty = body.as_bytes().is_some_and(Bytes::is_empty);
    let body = if is_empty { wit::Body::Bytes(Vec::new()) } else { wit::Body::Held(state.hold(body)?) };
    Ok(wit::Response { status: parts.status.as_u16(), headers: wit_headers(&parts.headers), body })
}

pub fn request(request: wit::Request, state: &mut State) -> Result<Request, Failure> {
    let wit::Request { method, scheme, authority, target, headers: fields, body: content } = request;
    let mut request = Request::new(body(content, state)?);
    let own = state.current.as_ref().and_then(|current| current.handles.uri.as_deref()).filter(|own| {
        own.scheme_str() == Some(&scheme)
            && own.authority().is_some_and(|own| own.as_str() == authority)
            && own.path_and_query().is_some_and(|own| own.as_str() == target)
    });
    *request.uri_mut() = match own {
        Some(own) => own.clone(),
        None => Uri::builder()
            .scheme(&*scheme)
            .authority(authority)
            .path_and_query(target)
            .build()
            .map_err(invalid)?,
    };
    *request.method_mut() = method.parse().map_err(invalid)?;
    *request.headers_mut() = headers(fields)?;
    Ok(request)
}

fn body(body: wit::Body, state: &mut State) -> Result<Body, Failure> {
    match body {
        wit::Body::Bytes(bytes) => Ok(bytes.into()),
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
        wit::Error::Closed => (Cause::Closed, "it returned the error `closed`"),
        wit::Error::TooLarge => (Cause::BodyTooLarge, "it returned the error `too-large`"),
        wit::Error::Timeout => (Cause::Timeout, "it returned the error `timeout`"),
        wit::Error::Denied => (Cause::Denied, "it returned the error `denied`"),
        wit::Error::Unavailable => (Cause::Overloaded, "it returned the error `unavailable`"),
        wit::Error::Failed => (Cause::Crashed, "it returned the error `failed`"),
    };
    cause.because(name)
}

/// `None` for causes that are ordinary answers to a middleware, such as a 404 from the router.
pub fn wit_error(cause: Cause) -> Option<wit::Error> {
    match cause {
        Cause::Closed => Some(wit::Error::Closed),
        Cause::BodyTooLarge => Some(wit::Error::TooLarge),
        Cause::Timeout | Cause::Stalled => Some(wit::Error::Timeout),
        Cause::Overloaded => Some(wit::Error::Unavailable),
        Cause::Crashed => Some(wit::Error::Failed),
        _ => None,
    }
}

pub fn body_error(failure: Failure) -> wit::Error {
    wit_error(failure.cause).unwrap_or_else(|| wit::Error::Invalid(failure.detail.into()))
}
