//! One spelling for every path, so that the router and the guest cannot disagree about where a request is going.

use std::borrow::Cow;
use std::fmt::Write;

use http::Uri;
use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;

use crate::{Cause, Failure};

/// Normalises the URI's path in place, and leaves its query alone.
pub fn normalise_uri(uri: &mut Uri) -> Result<(), Failure> {
    match normalise(uri.path())? {
        Cow::Borrowed(_) => Ok(()),
        Cow::Owned(path) => replace(uri, &path),
    }
}

/// Gives the URI another path.
pub fn replace(uri: &mut Uri, path: &str) -> Result<(), Failure> {
    let target = uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let mut parts = std::mem::take(uri).into_parts();
    parts.path_and_query = Some(PathAndQuery::try_from(target).map_err(|_| Cause::UriTooLong)?);
    *uri = Uri::from_parts(parts).map_err(|error| Cause::Malformed.because(error.to_string()))?;
    Ok(())
}

/// Merges slashes, resolves `.` and `..`, decodes escapes that need not be (RFC 3986 §6.2.2), and escapes what
/// must be, such as the backslash that WHATWG parsers read as a slash.
pub fn normalise(path: &str) -> Result<Cow<'_, str>, Failure> {
    if !path.starts_with('/') {
        return Err(Cause::Malformed.because("the path must start with a slash"));
    }
    let suspect = |pair: &[u8]| match pair {
        [b'/', b'/' | b'.'] => true,
        _ => pair[1] != b'/' && !is_literal(pair[1]),
    };
    if !path.as_bytes().windows(2).any(suspect) {
        return Ok(Cow::Borrowed(path));
    }
    let mut normal = String::with_capacity(path.len());
    let mut is_folder = false;
    for segment in path[1..].split('/') {
        let segment = respell(segment)?;
        is_folder = matches!(&*segment, "" | "." | "..");
        if segment == ".." {
            normal.truncate(normal.rfind('/').unwrap_or(0));
        } else if !is_folder {
            normal.push('/');
            normal.push_str(&segment);
        }
    }
    if is_folder {
        normal.push('/');
    }
    Ok(if normal == path { Cow::Borrowed(path) } else { Cow::Owned(normal) })
}

/// A segment, or several, as text.
pub fn decode(segment: &str) -> Cow<'_, str> {
    if segment.contains('%') { percent_decode_str(segment).decode_utf8_lossy() } else { segment.into() }
}

fn respell(segment: &str) -> Result<String, Failure> {
    let mut spelled = String::with_capacity(segment.len());
    let mut bytes = segment.bytes();
    while let Some(first) = bytes.next() {
        let mut digit = || bytes.next().and_then(|digit| char::from(digit).to_digit(16));
        let (byte, is_plain) = match first {
            b'%' => match (digit(), digit()) {
                (Some(0), Some(0)) => return Err(Cause::Malformed.because("the path contains %00")),
                (Some(high), Some(low)) => ((high * 16 + low) as u8, is_unreserved((high * 16 + low) as u8)),
                _ => {
                    return Err(Cause::Malformed.because("a % in the path is not followed by two hex digits"));
                }
            },
            _ => (first, is_literal(first)),
        };
        if is_plain {
            spelled.push(byte.into());
        } else {
            _ = write!(spelled, "%{byte:02X}");
        }
    }
    // A guest that decodes first and resolves afterwards would end up outside the route that was matched.
    if spelled.contains('%') && decode(&spelled).split(['/', '\\']).any(|part| part == "..") {
        return Err(Cause::Malformed.because("the path hides .. behind an escaped slash"));
    }
    Ok(spelled)
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Brackets are not in RFC 3986's set, but browsers send them as they are.
fn is_literal(byte: u8) -> bool {
    is_unreserved(byte) || matches!(byte, b'!' | b'$' | b'&'..=b',' | b':' | b';' | b'=' | b'@' | b'[' | b']')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_disguise_has_one_plain_form() {
        for (raw, normal) in [
            ("//admin", "/admin"),
            ("/x/../admin", "/admin"),
            ("/%61dmin", "/admin"),
            ("/x/%2e%2E/admin/.", "/admin/"),
            ("/../..", "/"),
            ("/a%2fb/", "/a%2Fb/"),
            ("/a\\b", "/a%5Cb"),
            ("/café", "/caf%C3%A9"),
            ("/.well-known/a+b%2B", "/.well-known/a+b%2B"),
            ("/%2561", "/%2561"),
        ] {
            assert_eq!(normalise(raw).unwrap(), normal);
        }
        for bad in ["", "a", "/%", "/%4", "/%zz", "/%00", "/a/..%2Fb", "/a\\..\\b"] {
            assert_eq!(normalise(bad).unwrap_err().cause, Cause::Malformed, "{bad}");
        }
    }

    #[test]
    fn a_normal_path_is_a_fixed_point_with_no_way_up() {
        let pieces =
            ["/", "/", "/", ".", "..", "%2e", "%2F", "%25", "%", "2e", "a", "%61", "\\", "é", "{", ";"];
        let mut rng = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let raw =
                format!("/{}", (0..rng.usize(..9)).filter_map(|_| rng.choice(pieces)).collect::<String>());
            let Ok(normal) = normalise(&raw) else { continue };
            accepted += 1;
            assert_eq!(normalise(&normal).unwrap(), normal, "{raw}");
            assert!(!normal.contains("//") && normal.parse::<PathAndQuery>().is_ok(), "{raw}");
            assert!(decode(&normal).split(['/', '\\']).all(|segment| segment != ".."), "{raw}");
        }
        assert!(accepted > 10_000);
    }
}
