//! Replies with a file: its type, its tag, and the range that was asked for (RFC 9110 §13 and §14).

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use headers::{AcceptRanges, ContentRange, ETag, HeaderMapExt, IfNoneMatch, IfRange};
use hostler_core::{Cause, Failure, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, IF_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, StatusCode};

/// A fixed set of files. A path is only ever a key, so none leads anywhere else.
#[derive(Default)]
pub struct Files(HashMap<String, File>);

struct File {
    content: Bytes,
    kind: HeaderValue,
    tag: Option<ETag>,
}

impl Files {
    /// `digest` changes whenever the content does.
    pub fn add(&mut self, path: &str, digest: &str, content: Bytes) {
        let kind = mime_guess::from_path(path).first_or_octet_stream();
        let charset = if kind.type_() == mime_guess::mime::TEXT { "; charset=utf-8" } else { "" };
        let kind = format!("{kind}{charset}")
            .try_into()
            .unwrap_or(HeaderValue::from_static("application/octet-stream"));
        self.0.insert(path.into(), File { content, kind, tag: format!("\"{digest:.32}\"").parse().ok() });
    }

    pub fn reply(&self, path: &str, request: &HeaderMap) -> Response {
        self.0
            .get(path)
            .map_or_else(|| Failure::from(Cause::NotFound).into_response(), |file| file.reply(request))
    }
}

impl File {
    fn reply(&self, request: &HeaderMap) -> Response {
        let (mut headers, size) = (HeaderMap::new(), self.content.len());
        self.tag.iter().for_each(|tag| headers.typed_insert(tag.clone()));
        // A deploy can change the file under its name, so a cache has to ask each time.
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        headers.typed_insert(AcceptRanges::bytes());
        let is_known = request
            .typed_get::<IfNoneMatch>()
            .zip(self.tag.as_ref())
            .is_some_and(|(known, tag)| !known.precondition_passes(tag));
        let is_same = !request.contains_key(IF_RANGE)
            || request
                .typed_get::<IfRange>()
                .is_some_and(|version| !version.is_modified(self.tag.as_ref(), None));
        let wanted =
            request.get(RANGE).filter(|_| is_same).and_then(|value| range(value.to_str().ok()?, size));
        let (status, part) = match wanted {
            _ if is_known => (StatusCode::NOT_MODIFIED, None),
            None => (StatusCode::OK, Some(0..size)),
            Some(part) if part.is_empty() => {
                headers.typed_insert(ContentRange::unsatisfied_bytes(size as u64));
                (StatusCode::RANGE_NOT_SATISFIABLE, None)
            }
            Some(part) => {
                ContentRange::bytes(part.start as u64..part.end as u64, size as u64)
                    .into_iter()
                    .for_each(|range| headers.typed_insert(range));
                (StatusCode::PARTIAL_CONTENT, Some(part))
            }
        };
        headers.extend(part.as_ref().map(|_| (CONTENT_TYPE, self.kind.clone())));
        let mut response = Response::new(self.content.slice(part.unwrap_or_default()).into());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

/// Empty if it cannot be satisfied. `None`, which gets the whole file, if it is malformed or has several ranges.
/// The `headers` crate drops a suffix that is longer than the file, which RFC 9110 §14.1.2 wants served.
fn range(field: &str, size: usize) -> Option<Range<usize>> {
    let (_, spec) = field.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |text: &str| {
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| text.parse().unwrap_or(usize::MAX))
    };
    match spec.trim().split_once('-')? {
        ("", suffix) => Some(size.saturating_sub(number(suffix)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => number(first)
            .zip(number(last))
            .filter(|(first, last)| first <= last)
            .map(|(first, last)| first..size.min(last.saturating_add(1))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_exactly_the_bytes_that_it_names() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..5000 {
            let [size, a, b] = [(); 3].map(|()| rng.usize(..12));
            let named = |field: String, is_in: &dyn Fn(&usize) -> bool| {
                assert_eq!(
                    Vec::from_iter(range(&field, size).unwrap()),
                    Vec::from_iter((0..size).filter(is_in)),
                    "{field} of {size}"
                );
            };
            named(format!("bytes={a}-{}", a + b), &|at| (a..=a + b).contains(at));
            named(format!("Bytes={a}-"), &|at| *at >= a);
            named(format!("bytes=-{a}"), &|at| at + a >= size);
        }
        for ignored in ["bytes=5-4", "bytes=0-1,3-4", "lines=0-1", "bytes=-", "bytes=+1-2", "bytes"] {
            assert_eq!(range(ignored, 10), None, "{ignored}");
        }
        assert_eq!(range("bytes=2-99999999999999999999999", 10), Some(2..10));
    }
}
