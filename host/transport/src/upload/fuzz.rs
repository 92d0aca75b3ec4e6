//! Fuzzes a request body's checks: whatever its frames, a handler gets all of a good body and never too much of a bad one.

#[path = "../fuzzer.rs"]
pub(crate) mod fuzzer;

use bytesize::ByteSize;
use hostler_core::fields;
use http::{HeaderMap, HeaderValue};

use self::fuzzer::{Rng, cut, pick};
use super::*;

const BODY: u64 = 3000;
const HEADERS: u64 = 200;

fn upload(rng: &mut Rng) -> &'static str {
    let any = rng.u64(..BODY + 500);
    let length = pick(rng, &[0, 1, 20, 20, any, BODY, BODY + 1]);
    let declared = pick(rng, &[length, length, length, length + 1, length.saturating_sub(1), any, u64::MAX]);
    let declared = rng.bool().then_some(declared);
    let (mut frames, mut trailers) = (Vec::new(), HeaderMap::new());
    for chunk in cut(rng, &vec![0; length as usize]) {
        frames.push(Some(Frame::data(Bytes::from(chunk))));
        frames.extend((rng.u8(..8) == 0).then(|| Some(Frame::data(Bytes::new()))));
    }
    for _ in 0..pick(rng, &[0, 0, 0, 1, 4, 5, 6]) {
        let name = pick(rng, &["x-sum", "x-b", "host", "connection", "hostler-user"]);
        trailers.append(name, HeaderValue::from_static("1"));
    }
    frames.extend((!trailers.is_empty()).then(|| Some(Frame::trailers(trailers.clone()))));
    // Some sources know of the end with their last frame, and others only when they are asked again.
    let knows_end = !frames.is_empty() && rng.bool();
    frames.extend((!knows_end).then_some(None));

    let mut faults = Vec::new();
    faults.extend(declared.is_some_and(|declared| declared != length).then_some(Cause::Malformed));
    faults.extend((length > BODY).then_some(Cause::BodyTooLarge));
    faults.extend((fields::size(&trailers) as u64 > HEADERS).then_some(Cause::HeadersTooLarge));

    let limits = Limits { body: ByteSize(BODY), headers: ByteSize(HEADERS), ..Limits::default() };
    let (mut tally, exchange, mut passed) = (Tally { declared, received: 0 }, Exchange::default(), 0);
    let count = frames.len();
    for (index, mut frame) in frames.into_iter().enumerate() {
        let is_last = match tally.admit(&mut frame, knows_end && index + 1 == count, &limits, &exchange) {
            Ok(is_last) => is_last,
            Err(failure) => {
                assert!(faults.contains(&failure.cause), "{failure:?} is not among {faults:?}");
                return "refused";
            }
        };
        passed += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        assert!(passed <= BODY && declared.is_none_or(|declared| passed <= declared));
        if is_last {
            let kept = frame.and_then(|frame| frame.into_trailers().ok()).unwrap_or_default();
            assert!(faults.is_empty() && passed == length, "{passed} of {length}, with {faults:?}");
            assert!(kept.keys().all(|name| name.as_str().starts_with("x-")), "{kept:?}");
            assert_eq!(
                kept.len(),
                trailers.iter().filter(|(name, _)| name.as_str().starts_with("x-")).count()
            );
            return "taken";
        }
    }
    panic!("the body has no end");
}

#[test]
fn fuzz_upload_bodies() {
    fuzzer::run("upload bodies", 1000, upload);
}
