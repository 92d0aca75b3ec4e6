//! Between the `http` crate's types and the contract's records.

use bytes::Bytes;
use http::uri::{Authority, Parts, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};

use crate::bindings::hostler::http::{streaming, types};
use crate::body::Kind;
use crate::{Body, Error, Request, Response};

/// A body from another library that is known to be this small is returned whole.
const SMALL: u64 = 64 * 1024;

fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

pub fn headers(fields: types::Headers) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::with_capacity(fields.len());
    for (name, value) in fields {
        let value = HeaderValue::from_maybe_shared(Bytes::from(value)).map_err(invalid)?;
        headers.append(HeaderName::from_bytes(name.as_bytes()).map_err(invalid)?, value);
    }
    Ok(headers)
}

fn fields<'a>(headers: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>) -> types::Headers {
    headers.into_iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into())).collect()
}

fn body(body: types::Body) -> Body {
    match body {
        types::Body::Bytes(bytes) => Kind::Bytes(bytes).into(),
        types::Body::Held(content) => Kind::Held(content).into(),
    }
}

fn whole(mut body: Body) -> Result<types::Body, Error> {
    let bytes = match body.kind {
        Kind::Held(content) => return Ok(types::Body::Held(content)),
        Kind::Bytes(bytes) => bytes,
        Kind::Stream { .. } => body.collect()?,
    };
    Ok(match body.trailers {
        Some(trailers) => types::Body::Held(types::Content::from_bytes(&bytes, &fields(&trailers))),
        None => types::Body::Bytes(bytes),
    })
}

pub fn request(wire: types::Request) -> Result<Request, Error> {
    let mut uri = Parts::default();
    uri.scheme = Some(wire.scheme.parse().map_err(invalid)?);
    uri.authority = Some(Authority::from_maybe_shared(Bytes::from(wire.authority)).map_err(invalid)?);
    uri.path_and_query = Some(PathAndQuery::from_maybe_shared(Bytes::from(wire.target)).map_err(invalid)?);
    let mut request = Request::new(body(wire.body));
    *request.method_mut() = wire.method.parse().map_err(invalid)?;
    *request.uri_mut() = Uri::from_parts(uri).map_err(invalid)?;
    *request.headers_mut() = headers(wire.headers)?;
    Ok(request)
}

/// A URI that is only a path gets the scheme and authority of `own`, the one that the middleware was called with.
pub fn send_request(request: Request, own: &Uri) -> Result<types::Request, Error> {
    let (parts, body) = request.into_parts();
    Ok(types::Request {
        method: parts.method.as_str().into(),
        scheme: parts.uri.scheme_str().or(own.scheme_str()).unwrap_or_default().into(),
        authority: parts.uri.authority().or(own.authority()).map_or("", Authority::as_str).into(),
        target: parts.uri.path_and_query().map_or("/", PathAndQuery::as_str).into(),
        headers: fields(&parts.headers),
        body: whole(body)?,
    })
}

pub fn response(wire: types::Response) -> Result<Response, Error> {
    let mut response = Response::new(body(wire.body));
    *response.status_mut() = StatusCode::from_u16(wire.status).map_err(invalid)?;
    *response.headers_mut() = headers(wire.headers)?;
    Ok(response)
}

/// `None` if the response was streamed.
pub fn send_response(response: Response) -> Result<Option<types::Response>, Error> {
    let (parts, mut body) = response.into_parts();
    let (status, mut headers) = (parts.status.as_u16(), fields(&parts.headers));
    let Kind::Stream { length: length @ (None | Some(SMALL..)), .. } = body.kind else {
        return Ok(Some(types::Response { status, headers, body: whole(body)? }));
    };
    if let Some(length) = length.filter(|_| !parts.headers.contains_key(http::header::CONTENT_LENGTH)) {
        headers.push(("content-length".into(), length.to_string().into()));
    }
    let writer = streaming::respond(status, &headers)?;
    while let Some(chunk) = body.chunk()? {
        writer.write(&chunk)?;
    }
    streaming::Writer::finish(writer, &fields(body.trailers.iter().flatten()))?;
    Ok(None)
}
