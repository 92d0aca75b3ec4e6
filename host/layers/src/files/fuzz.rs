//! Fuzzes ranges and conditions. Every reply must agree with itself, and one to a valid request with RFC 9110.

#[path = "../fuzzer.rs"]
mod fuzzer;

use http::header::{ACCEPT_ENCODING, IF_MATCH, IF_NONE_MATCH};

use self::fuzzer::{Rng, mutate, pick};
use super::*;

const SIZES: [usize; 5] = [0, 1, 2, 10, 251];
const WORDS: &[&str] =
    &["-", ",", "=", " ", "\t", "+", "0", "9", "bytes=", "\"", "W/", "*", ";q=", "é", "18446744073709551615"];

/// Each coding has other bytes, and another length.
fn content(size: usize, is_coded: bool) -> Bytes {
    if is_coded {
        (0..size + 3).map(|at| !(at as u8)).collect()
    } else {
        (0..size).map(|at| at as u8).collect()
    }
}

/// A `Range`, and the positions that it names. `None` if the whole file is the answer.
fn written_range(rng: &mut Rng, size: usize) -> (String, Option<Vec<usize>>) {
    let [a, b] = [(); 2].map(|()| {
        let near = rng.u128(..size as u128 + 3);
        pick(rng, &[near, near, near, 0, size as u128, 1 << 32, u64::MAX as u128 - 1])
    });
    let named = |is_in: &dyn Fn(u128) -> bool| Vec::from_iter((0..size).filter(|at| is_in(*at as u128)));
    match rng.u8(..7) {
        0 => (format!("bytes={a}-"), Some(named(&|at| at >= a))),
        // It can be satisfied even for an empty file (§14.1.2), but no `Content-Range` can say so.
        1 => (format!("bytes=-{a}"), (size > 0 || a == 0).then(|| named(&|at| at + a >= size as u128))),
        2 => (format!("bytes={a}-{b},{b}-"), None),
        3 => (format!("BYTES={a:030}-{}", u128::MAX), Some(named(&|at| at >= a))),
        _ => (format!("bytes={a}-{b}"), (a <= b).then(|| named(&|at| (a..=b).contains(&at)))),
    }
}

fn request(rng: &mut Rng, files: &Files) -> &'static str {
    let (size, wants_coding, has_range) = (pick(rng, &SIZES), rng.bool(), rng.u8(..8) != 0);
    let tag = |is_coded| if is_coded { "\"coded\"" } else { "\"plain\"" };
    let (own, other) = (tag(wants_coding), tag(!wants_coding));
    let (weak, both) = (format!("W/{own}"), format!("{other}, {own}"));
    let [if_range, if_match, if_none_match] =
        [(); 3].map(|()| (rng.u8(..4) == 0).then(|| pick(rng, &[own, own, other, &weak, &both, "*"])));
    let (range, named) = written_range(rng, content(size, wants_coding).len());
    let (mut request, mut is_damaged, may_damage) = (HeaderMap::new(), false, rng.bool());
    for (name, value) in [
        (ACCEPT_ENCODING, wants_coding.then_some("gzip;q=0.5")),
        (RANGE, has_range.then_some(&*range)),
        (IF_RANGE, if_range),
        (IF_MATCH, if_match),
        (IF_NONE_MATCH, if_none_match),
    ] {
        let Some(mut value) = value.map(Vec::from) else { continue };
        if may_damage && mutate(rng, &mut value, WORDS) {
            is_damaged = true;
            // A blank inside a tag trips a `debug_assert!` in the `headers` crate, under `etag::verdict`.
            value.retain(|byte| !(matches!(byte, b' ' | b'\t') && [IF_MATCH, IF_NONE_MATCH].contains(&name)));
        }
        request.extend(HeaderValue::from_bytes(&value).ok().map(|value| (name, value)));
    }

    let response = files.reply(&format!("{size}.txt"), &request);
    let field = |name| response.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap());
    let (status, is_coded) = (response.status().as_u16(), field(ETAG) == Some(tag(true)));
    let (whole, body) = (content(size, is_coded), response.body().as_bytes().cloned().unwrap_or_default());
    let mut sent = Vec::new();
    match status {
        200 => assert_eq!((&body, field(CONTENT_RANGE)), (&whole, None), "{request:?}"),
        206 => {
            let numbers = field(CONTENT_RANGE).unwrap().strip_prefix("bytes ").unwrap().split(['-', '/']);
            let numbers = Vec::from_iter(numbers.map(|number| number.parse::<usize>().unwrap()));
            assert_eq!((&*body, numbers[2]), (&whole[numbers[0]..=numbers[1]], whole.len()), "{request:?}");
            assert!(!body.is_empty() && request.get(IF_RANGE).is_none_or(|version| version == tag(is_coded)));
            sent.extend(numbers[0]..=numbers[1]);
        }
        416 => assert_eq!(field(CONTENT_RANGE), Some(&*format!("bytes */{}", whole.len()))),
        _ => assert!(matches!(status, 304 | 412) && field(CONTENT_RANGE).is_none(), "{request:?}"),
    }
    assert!(status < 300 || body.is_empty(), "{request:?}");
    assert_eq!(field(CONTENT_ENCODING), (status < 300 && is_coded).then_some("gzip"), "{request:?}");
    if !is_damaged {
        let wanted = match named.filter(|_| has_range && if_range.is_none_or(|version| version == own)) {
            _ if if_match.is_some_and(|tags| tags == other || tags == weak) => (412, Vec::new()),
            _ if if_none_match.is_some_and(|tags| tags != other) => (304, Vec::new()),
            None => (200, Vec::new()),
            Some(named) => (if named.is_empty() { 416 } else { 206 }, named),
        };
        assert_eq!(((status, sent), is_coded), (wanted, wants_coding), "{request:?} of {size}");
    }
    response.status().canonical_reason().unwrap()
}

#[test]
fn fuzz_ranges() {
    let files = Files::from_iter(SIZES.into_iter().flat_map(|size| {
        [
            (format!("{size}.txt"), "plain".into(), content(size, false)),
            (format!("{size}.txt.gz"), "coded".into(), content(size, true)),
        ]
    }));
    fuzzer::run("ranges", 5000, |rng| request(rng, &files));
}
