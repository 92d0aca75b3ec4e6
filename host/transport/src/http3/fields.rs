//! Field sections (RFC 9114 §4.2, §4.3): from QPACK to a request, and from a response to QPACK.

use bytes::{Bytes, BytesMut};
use h3::error::Code;
use hostler_core::fields::is_connection_specific;
use http::header::{HeaderMap, HeaderName, HeaderValue, TE};
use http::{Method, StatusCode, Uri, Version};
use qpack::{DecoderError, HeaderField};

use super::frames::{self, Fault};
use crate::tunnel::Connect;

const MALFORMED: Fault = Fault::Stream(Code::H3_MESSAGE_ERROR);
const UNDECODABLE: Fault = Fault::Connection(Code::QPACK_DECOMPRESSION_FAILED);

pub fn decode(mut block: Bytes, limit: u32) -> Result<Vec<HeaderField>, Fault> {
    // With no table, the Required Insert Count must be zero (RFC 9204 §4.5.1.1), which qpack does not check.
    if block.first() != Some(&0) {
        return Err(UNDECODABLE);
    }
    qpack::decode_stateless(&mut block, limit.into()).map(|decoded| decoded.fields).map_err(|error| {
        match error {
            DecoderError::HeaderTooLong(_) => Fault::FieldsTooLarge,
            _ => UNDECODABLE,
        }
    })
}

pub fn request(fields: &[HeaderField]) -> Result<http::Request<()>, Fault> {
    let (pseudo, regular) =
        fields.split_at(fields.iter().take_while(|field| field.name.starts_with(b":")).count());
    let [mut method, mut scheme, mut authority, mut path, mut protocol] = [None; 5];
    for field in pseudo {
        let slot = match &*field.name {
            b":method" => &mut method,
            b":scheme" => &mut scheme,
            b":authority" => &mut authority,
            b":path" => &mut path,
            b":protocol" => &mut protocol,
            _ => return Err(MALFORMED),
        };
        if slot.replace(&*field.value).is_some() {
            return Err(MALFORMED);
        }
    }
    let method = Method::from_bytes(method.ok_or(MALFORMED)?).map_err(|_| MALFORMED)?;
    let uri = match (scheme, authority, path) {
        (None, Some(authority), None) if method == Method::CONNECT && protocol.is_none() => {
            Uri::builder().authority(authority)
        }
        (Some(scheme), Some(authority), Some(path @ ([b'/', ..] | b"*"))) => {
            Uri::builder().scheme(scheme).authority(authority).path_and_query(path)
        }
        (Some(_), None, Some(path @ ([b'/', ..] | b"*"))) => Uri::builder().path_and_query(path),
        _ => return Err(MALFORMED),
    };
    let mut request = http::Request::new(());
    if let Some(protocol) = protocol {
        let protocol =
            str::from_utf8(protocol).ok().filter(|_| method == Method::CONNECT).ok_or(MALFORMED)?;
        request.extensions_mut().insert(Connect::to(protocol));
    }
    *request.method_mut() = method;
    *request.uri_mut() = uri.build().map_err(|_| MALFORMED)?;
    *request.version_mut() = Version::HTTP_3;
    *request.headers_mut() = headers(regular)?;
    Ok(request)
}

pub fn response(fields: &[HeaderField]) -> Result<http::Response<()>, Fault> {
    let (status, regular) =
        fields.split_first().filter(|(first, _)| *first.name == *b":status").ok_or(MALFORMED)?;
    let mut response = http::Response::new(());
    *response.status_mut() = StatusCode::from_bytes(&status.value).map_err(|_| MALFORMED)?;
    *response.version_mut() = Version::HTTP_3;
    *response.headers_mut() = headers(regular)?;
    Ok(response)
}

pub fn headers(fields: &[HeaderField]) -> Result<HeaderMap, Fault> {
    let mut headers = HeaderMap::try_with_capacity(fields.len()).map_err(|_| Fault::FieldsTooLarge)?;
    for field in fields {
        let name = HeaderName::from_lowercase(&field.name).map_err(|_| MALFORMED)?;
        let value = HeaderValue::from_bytes(&field.value).map_err(|_| MALFORMED)?;
        if is_connection_specific(&name) || (name == TE && value != "trailers") {
            return Err(MALFORMED);
        }
        headers.try_append(name, value).map_err(|_| Fault::FieldsTooLarge)?;
    }
    Ok(headers)
}

/// A whole HEADERS frame. Trailers have no pseudo-fields.
pub fn encode<const N: usize>(pseudo: [(&str, &str); N], headers: &HeaderMap) -> Option<[Bytes; 2]> {
    let fields = headers.iter().map(|(name, value)| HeaderField::new(name.as_str(), value.as_bytes()));
    let mut block = BytesMut::with_capacity(128);
    qpack::encode_stateless(&mut block, pseudo.into_iter().map(HeaderField::from).chain(fields)).ok()?;
    Some([frames::header(frames::HEADERS, block.len()).freeze(), block.freeze()])
}

#[cfg(test)]
mod tests {
    use super::*;

    const GET: [(&str, &str); 4] =
        [(":method", "GET"), (":scheme", "https"), (":authority", "a"), (":path", "/")];

    fn parse(fields: &[(&str, &str)]) -> Result<http::Request<()>, Fault> {
        request(&fields.iter().map(|field| HeaderField::from(*field)).collect::<Vec<_>>())
    }

    #[test]
    fn malformed_sections_are_refused() {
        assert_eq!(parse(&GET).unwrap().uri(), "https://a/");
        for extra in [
            (":path", "/b"),
            (":status", "200"),
            ("Upper", "x"),
            ("transfer-encoding", "chunked"),
            ("te", "gzip"),
            ("a", "b\n"),
        ] {
            assert_eq!(parse(&[&GET[..], &[extra]].concat()).unwrap_err(), MALFORMED, "{extra:?}");
        }
        for path in ["", "a", "?a", "#a"] {
            assert_eq!(parse(&[&GET[..3], &[(":path", path)]].concat()).unwrap_err(), MALFORMED, "{path}");
        }
        assert_eq!(parse(&[&GET[..3], &[(":path", "*")]].concat()).unwrap().uri().path(), "*");
        assert_eq!(parse(&GET[..3]).unwrap_err(), MALFORMED);
        assert_eq!(parse(&[&[("a", "b")], &GET[..]].concat()).unwrap_err(), MALFORMED);
    }

    #[test]
    fn a_block_that_needs_a_table_is_refused() {
        assert_eq!(decode(Bytes::from_static(b"\x00\x00\xd1"), 100).unwrap().len(), 1);
        assert_eq!(decode(Bytes::from_static(b"\x10\x00\xd1"), 100), Err(UNDECODABLE));
    }

    #[test]
    fn a_damaged_block_decodes_or_fails_within_its_limit() {
        let mut rng = fastrand::Rng::with_seed(4);
        let sample: HeaderMap = [
            ("cookie".parse().unwrap(), "a=b; c=d".parse().unwrap()),
            ("x-long".parse().unwrap(), "~".repeat(200).parse().unwrap()),
        ]
        .into_iter()
        .collect();
        let [_, block] = encode([], &sample).unwrap();
        assert_eq!(headers(&decode(block.clone(), 1000).unwrap()).unwrap(), sample);
        for _ in 0..5000 {
            let mut damaged = block[..rng.usize(1..=block.len())].to_vec();
            let at = rng.usize(..damaged.len());
            damaged[at] = rng.u8(..);
            let size: usize =
                decode(damaged.into(), 200).unwrap_or_default().iter().map(HeaderField::mem_size).sum();
            assert!(size <= 200);
        }
    }
}
