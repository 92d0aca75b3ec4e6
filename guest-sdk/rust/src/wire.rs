//! Between the `http` crate's types and the contract's records.

use bytes::{Buf, Bytes};
use http::uri::{Authority, Parts, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use crate::bindings::hostler::http::{streaming, types};
use crate::body::{Kind, Write};
use crate::{Body, Error, Request, Response, Writer, error, recent};

/// A body from another library that is known to be this small is returned whole.
const SMALL: u64 = 64 * 1024;

pub fn millis(time: std::time::Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

fn count(mut block: &[u8]) -> usize {
    let mut count = 0;
    while !block.is_empty() {
        let length = block.get_u32_le() + block.get_u32_le();
        (block, count) = (&block[length as usize..], count + 1);
    }
    count
}

pub fn headers(block: types::Headers) -> Result<HeaderMap, Error> {
    // With room for one that a middleware adds.
    let mut headers = HeaderMap::with_capacity(count(&block) + usize::from(!block.is_empty()));
    let mut block = Bytes::from(block);
    while !block.is_empty() {
        let (name_length, value_length) = (block.get_u32_le() as usize, block.get_u32_le() as usize);
        let name = recent::name(&block[..name_length]).map_err(invalid)?;
        block.advance(name_length);
        #[expect(
            unsafe_code,
            reason = "checking a browser's cookies again, byte by byte, is much of a small request"
        )]
        // SAFETY: the host sends only values that this same crate has accepted on its side.
        let value = unsafe { HeaderValue::from_maybe_shared_unchecked(block.split_to(value_length)) };
        headers.append(name, value);
    }
    Ok(headers)
}

pub fn fields(headers: &HeaderMap) -> types::Headers {
    let size = headers.iter().map(|(name, value)| 8 + name.as_str().len() + value.len()).sum();
    let mut block = Vec::with_capacity(size);
    for (name, value) in headers {
        block.extend_from_slice(&(name.as_str().len() as u32).to_le_bytes());
        block.extend_from_slice(&(value.len() as u32).to_le_bytes());
        block.extend_from_slice(name.as_ref());
        block.extend_from_slice(value.as_bytes());
    }
    block
}

fn body(body: types::Body) -> Body {
    match body {
        types::Body::Empty => Body::empty(),
        types::Body::Bytes(bytes) => Kind::Bytes(bytes).into(),
        types::Body::Held(content) => Kind::Held(content).into(),
    }
}

fn whole(mut body: Body) -> Result<types::Body, Error> {
    let bytes = match body.kind {
        Kind::Held(content) => return Ok(types::Body::Held(content)),
        Kind::Bytes(bytes) => bytes,
        Kind::Stream { .. } | Kind::Written(_) => body.collect()?,
    };
    Ok(match body.trailers {
        Some(trailers) => types::Body::Held(types::Content::from_bytes(&bytes, &fields(&trailers))),
        None if bytes.is_empty() => types::Body::Empty,
        None => types::Body::Bytes(bytes),
    })
}

pub fn request(wire: types::Request) -> Result<Request, Error> {
    let mut uri = Parts::default();
    uri.scheme = Some(if wire.scheme == types::Scheme::Https { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = Some(recent::authority(wire.authority).map_err(invalid)?);
    uri.path_and_query = Some(PathAndQuery::from_maybe_shared(Bytes::from(wire.target)).map_err(invalid)?);
    let mut request = Request::new(body(wire.body));
    *request.method_mut() = match wire.method {
        types::Method::Get => Method::GET,
        types::Method::Head => Method::HEAD,
        types::Method::Post => Method::POST,
        types::Method::Put => Method::PUT,
        types::Method::Delete => Method::DELETE,
        types::Method::Patch => Method::PATCH,
        types::Method::Options => Method::OPTIONS,
        types::Method::Other(name) => name.parse().map_err(invalid)?,
    };
    *request.uri_mut() = Uri::from_parts(uri).map_err(invalid)?;
    *request.headers_mut() = headers(wire.headers)?;
    Ok(request)
}

/// A URI that is only a path gets the scheme and authority of `own`, the one that the middleware was called with.
pub fn send_request(request: Request, own: &Uri) -> Result<types::Request, Error> {
    let (parts, body) = request.into_parts();
    let (method, is_secure) = (&parts.method, parts.uri.scheme().or(own.scheme()) == Some(&Scheme::HTTPS));
    Ok(types::Request {
        method: match *method {
            Method::GET => types::Method::Get,
            Method::HEAD => types::Method::Head,
            Method::POST => types::Method::Post,
            Method::PUT => types::Method::Put,
            Method::DELETE => types::Method::Delete,
            Method::PATCH => types::Method::Patch,
            Method::OPTIONS => types::Method::Options,
            _ => types::Method::Other(method.as_str().into()),
        },
        scheme: if is_secure { types::Scheme::Https } else { types::Scheme::Http },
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
    let (mut parts, mut body) = response.into_parts();
    let status = parts.status.as_u16();
    let write: Write = match body.kind {
        Kind::Written(write) => write,
        Kind::Stream { length: length @ (None | Some(SMALL..)), .. } => {
            if let Some(length) = length {
                parts.headers.entry(header::CONTENT_LENGTH).or_insert(length.into());
            }
            Box::new(move |writer| {
                while let Some(chunk) = body.chunk()? {
                    writer.write(chunk)?;
                }
                writer.trailers = *body.trailers.unwrap_or_default();
                Ok(())
            })
        }
        _ => {
            return Ok(Some(types::Response { status, headers: fields(&parts.headers), body: whole(body)? }));
        }
    };
    let mut writer =
        Writer { host: Some(streaming::respond(status, &fields(&parts.headers))?), ..Writer::default() };
    write(&mut writer).map_err(error::unwrap)?;
    streaming::Writer::finish(writer.host.ok_or(Error::Closed)?, &fields(&writer.trailers))?;
    Ok(None)
}
