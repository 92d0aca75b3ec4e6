//! Replies with a file: its type, its tag, the coding and the range that were asked for (RFC 9110 §13 and §14).

#[cfg(test)]
mod fuzz;

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;
use hostler_core::{Cause, Failure, Response, fields};
use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE,
};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::coding::Coding;

/// A deploy can change a file under its name, so by default a cache has to ask each time.
pub(crate) const REVALIDATE: HeaderValue = HeaderValue::from_static("no-cache");
/// The smallest first.
const VARIANTS: [(Coding, &str); 3] = [(Coding::Br, ".br"), (Coding::Zstd, ".zst"), (Coding::Gzip, ".gz")];

/// A fixed set of files. A path is only ever a key, so none leads anywhere else.
#[derive(Default)]
pub struct Files(HashMap<String, File>);

pub(crate) struct File {
    kind: HeaderValue,
    plain: Content,
    variants: Vec<(Coding, Content)>,
}

#[derive(Clone)]
struct Content {
    bytes: Bytes,
    tag: Option<HeaderValue>,
}

/// From each file's path, a digest that changes whenever its content does, and its content.
impl FromIterator<(String, String, Bytes)> for Files {
    fn from_iter<I: IntoIterator<Item = (String, String, Bytes)>>(files: I) -> Self {
        let content =
            |(path, digest, bytes)| (path, Content { bytes, tag: format!("\"{digest:.32}\"").parse().ok() });
        let contents: HashMap<String, Content> = files.into_iter().map(content).collect();
        let file = |(path, plain): (&String, &Content)| {
            let kind = mime_guess::from_path(path).first_or_octet_stream();
            let charset = if kind.type_() == mime_guess::mime::TEXT { "; charset=utf-8" } else { "" };
            let kind = format!("{kind}{charset}")
                .try_into()
                .unwrap_or(HeaderValue::from_static("application/octet-stream"));
            let variant =
                |(coding, ending)| Some((coding, contents.get(&format!("{path}{ending}"))?.clone()));
            (
                path.clone(),
                File {
                    kind,
                    plain: plain.clone(),
                    variants: VARIANTS.into_iter().filter_map(variant).collect(),
                },
            )
        };
        Self(contents.iter().map(file).collect())
    }
}

impl Files {
    pub(crate) fn get(&self, path: &str) -> Option<&File> {
        self.0.get(path)
    }

    pub fn reply(&self, path: &str, request: &HeaderMap) -> Response {
        self.get(path).map_or_else(
            || Failure::from(Cause::NotFound).into_response(),
            |file| file.reply(request, REVALIDATE),
        )
    }
}

impl File {
    pub fn reply(&self, request: &HeaderMap, cache: HeaderValue) -> Response {
        let (mut headers, mut content, mut coding) = (HeaderMap::with_capacity(6), &self.plain, None);
        if !self.variants.is_empty() {
            fields::vary(&mut headers, "Accept-Encoding");
            coding = Coding::choose(request, self.variants.iter().map(|(coding, _)| *coding));
            content = self
                .variants
                .iter()
                .find(|(own, _)| Some(*own) == coding)
                .map_or(content, |(_, variant)| variant);
        }
        let (size, tag) = (content.bytes.len(), content.tag.as_ref());
        headers.extend(tag.map(|tag| (ETAG, tag.clone())));
        headers.insert(CACHE_CONTROL, cache);
        headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        let is_same = |_: &&HeaderValue| request.get(IF_RANGE).is_none_or(|version| Some(version) == tag);
        let wanted = request.get(RANGE).filter(is_same).and_then(|value| range(value.to_str().ok()?, size));
        let (status, part, extent) = match (crate::etag::verdict(request, tag, None), wanted) {
            (Some(status), _) => (status, None, None),
            (_, None) => (StatusCode::OK, Some(0..size), None),
            (_, Some(part)) if part.is_empty() => (StatusCode::RANGE_NOT_SATISFIABLE, None, Some("*".into())),
            (_, Some(part)) => (
                StatusCode::PARTIAL_CONTENT,
                Some(part.clone()),
                Some(format!("{}-{}", part.start, part.end - 1)),
            ),
        };
        headers.extend(
            extent.and_then(|extent| Some((CONTENT_RANGE, format!("bytes {extent}/{size}").parse().ok()?))),
        );
        if part.is_some() {
            headers.insert(CONTENT_TYPE, self.kind.clone());
            headers.extend(coding.map(|coding| (CONTENT_ENCODING, coding.field())));
        }
        let mut response = Response::new(content.bytes.slice(part.unwrap_or_default()).into());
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
        // The end of an empty file can be served too, but no `Content-Range` can name it.
        ("", suffix) => number(suffix)
            .filter(|length| size > 0 || *length == 0)
            .map(|length| size.saturating_sub(length)..size),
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
                    Vec::from_iter(range(&field, size).unwrap_or(0..size)),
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

    #[test]
    fn the_end_of_an_empty_file_is_the_whole_file() {
        assert_eq!(range("bytes=-5", 0), None);
        assert_eq!(range("bytes=-0", 0), Some(0..0));
    }
}
