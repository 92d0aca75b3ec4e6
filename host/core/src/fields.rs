//! Which header fields may cross from a client or a guest into the chain.

use http::header::{self, HeaderMap, HeaderName};

use crate::{Cause, Failure, Response};

/// Only the host writes fields with this prefix. `wasi:http` guests read request facts from them.
pub const RESERVED_PREFIX: &str = "hostler-";

/// What HTTP/2 and HTTP/3 count for each field beyond its name and value.
pub const OVERHEAD: usize = 32;

/// Fields that describe one connection (RFC 9110 §7.6.1). HTTP/2 and HTTP/3 forbid them.
#[inline]
pub fn is_connection_specific(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade"
    )
}

/// `host` is among these because the authority travels in the URI, where there can be only one.
#[inline]
pub fn is_private(name: &HeaderName) -> bool {
    is_connection_specific(name)
        || matches!(name.as_str(), "host" | "te" | "http2-settings")
        || name.as_str().starts_with(RESERVED_PREFIX)
}

/// For a standard name that is usually absent: comparing those is so cheap that a scan beats hashing one.
#[inline]
pub fn has(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|key| key == name)
}

/// The members of a list field, over all its lines.
pub fn members<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    let members =
        headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    members
        .map(|member| str::from_utf8(member.trim_ascii()).unwrap_or("?"))
        .filter(|member| !member.is_empty())
}

/// The values of the cookies with this name.
pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let pairs = headers
        .get_all(header::COOKIE)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Adds to `Vary`, unless it is there.
pub fn vary(headers: &mut HeaderMap, name: &'static str) {
    let is_listed = has(headers, &header::VARY)
        && members(headers, &header::VARY).any(|listed| listed == "*" || listed.eq_ignore_ascii_case(name));
    if !is_listed {
        _ = headers.try_append(header::VARY, header::HeaderValue::from_static(name));
    }
}

/// Removes private fields, and those that `Connection` names.
pub fn strip(headers: &mut HeaderMap) {
    if !headers.keys().any(is_private) {
        return;
    }
    let private: Vec<HeaderName> = headers.keys().filter(|name| is_private(name)).cloned().collect();
    for name in private {
        let header::Entry::Occupied(entry) = headers.entry(&name) else { continue };
        if name != header::CONNECTION {
            entry.remove();
            continue;
        }
        let lists: Vec<_> = entry.remove_entry_mult().1.collect();
        for named in lists.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')) {
            // Naming the length would leave the body unframed for whoever reads the head next.
            if !named.trim().eq_ignore_ascii_case("content-length") {
                headers.remove(named.trim());
            }
        }
    }
}

/// The size of a field section as HTTP/2 and HTTP/3 count it, so that one limit means the same everywhere.
pub fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + OVERHEAD).sum()
}

#[derive(Debug, PartialEq, Eq)]
pub struct BadLength;

/// The declared `Content-Length`: digits only, and the same in every copy.
pub fn content_length(headers: &HeaderMap) -> Result<Option<u64>, BadLength> {
    if !has(headers, &header::CONTENT_LENGTH) {
        return Ok(None);
    }
    headers.get_all(header::CONTENT_LENGTH).iter().try_fold(None, |seen, value| {
        let digits = value.to_str().ok().filter(|text| !text.starts_with('+'));
        let length = digits.and_then(|digits| digits.parse().ok()).ok_or(BadLength)?;
        if seen.is_some_and(|seen| seen != length) { Err(BadLength) } else { Ok(Some(length)) }
    })
}

/// Refuses a response that cannot be framed, and returns the length that it declares.
pub fn check_response(response: &Response, is_head: bool) -> Result<Option<u64>, Failure> {
    let invalid = |why: String| Cause::Crashed.because(format!("invalid response: {why}"));
    let status = response.status().as_u16();
    if !(200..600).contains(&status) {
        return Err(invalid(format!("the status is {status}; a final status is from 200 to 599")));
    }
    let declared = content_length(response.headers()).map_err(|_| invalid("bad Content-Length".into()))?;
    let has_body = !is_head && !matches!(status, 204 | 304);
    match (declared, http_body::Body::size_hint(response.body()).exact()) {
        (Some(declared), Some(real)) if has_body && declared != real => {
            Err(invalid(format!("Content-Length is {declared}, and the body has {real} bytes")))
        }
        _ => Ok(declared),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(fields: &[(&'static str, &'static str)]) -> HeaderMap {
        fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn stripping_keeps_only_end_to_end_fields() {
        let kept = [("content-length", "1"), ("set-cookie", "a=1"), ("set-cookie", "b=2")];
        let dropped =
            [("connection", "X-Hop, Content-Length"), ("x-hop", "1"), ("host", "a"), ("hostler-peer", "b")];
        let mut headers = map(&[&kept[..], &dropped[..]].concat());
        strip(&mut headers);
        assert_eq!(headers, map(&kept));
    }

    #[test]
    fn a_length_is_digits_and_unanimous() {
        let of = |values: &[&'static str]| {
            content_length(&map(&values.iter().map(|value| ("content-length", *value)).collect::<Vec<_>>()))
        };
        assert_eq!(of(&[]), Ok(None));
        assert_eq!(of(&["5", "5"]), Ok(Some(5)));
        for bad in [&["+5"][..], &["-1"], &[""], &["5", "6"], &["5, 5"], &["99999999999999999999"]] {
            assert_eq!(of(bad), Err(BadLength), "{bad:?}");
        }
    }
}
