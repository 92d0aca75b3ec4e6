//! Fuzzes frames, the control stream and field sections, against plain readings of RFC 9114 and RFC 9204.

use bytes::Bytes;
use futures_util::FutureExt;
use h3::error::Code;
use http::{HeaderMap, HeaderName, HeaderValue};
use qpack::HeaderField;

use super::{MAX_FRAME, read_control};
use crate::http3::fields;
use crate::http3::frames::{CANCEL_PUSH, Chunks, Fault, Frames, GOAWAY, MAX_PUSH_ID, SETTINGS};
use crate::upload::fuzz::fuzzer::{self, Rng, cut, mutate, phrase, pick};

const WORDS: &[&[u8]] = &[
    b"\0",
    b"\x04",
    b"\x07",
    b"\x3f",
    b"\x40",
    b"\x7f",
    b"\x80",
    b"\xc0",
    b"\xff",
    &[0xff; 8],
    &[0xff; 12],
    b":",
    b"\"",
    b"#",
    b" ",
    b"\r\n",
    b"@",
];

impl Chunks for std::vec::IntoIter<Vec<u8>> {
    async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        Ok(Iterator::next(self).map(Bytes::from))
    }
}

/// In any of the widths that hold it.
fn put(rng: &mut Rng, wire: &mut Vec<u8>, value: u64) {
    let least = [6, 14, 30].into_iter().filter(|bits| value >> bits != 0).count();
    let width = if rng.bool() { least } else { rng.usize(least..4) };
    let start = wire.len();
    wire.extend(&value.to_be_bytes()[8 - (1 << width)..]);
    wire[start] |= (width as u8) << 6;
}

fn take(wire: &mut &[u8]) -> Option<u64> {
    let bytes = wire.split_off(..1 << (wire.first()? >> 6))?;
    Some(bytes[1..].iter().fold(u64::from(bytes[0] & 0x3f), |value, byte| value << 8 | u64::from(*byte)))
}

fn stream(rng: &mut Rng) -> Vec<u8> {
    let mut wire = Vec::new();
    for index in 0..rng.usize(1..6) {
        let kind = match rng.u8(..8) {
            0 => rng.u64(..16),
            1 => rng.u64(..1 << 62),
            _ if index == 0 => SETTINGS,
            _ => pick(rng, &[GOAWAY, MAX_PUSH_ID, CANCEL_PUSH, 0x21]),
        };
        let mut payload = Vec::new();
        for _ in 0..if kind == SETTINGS { 2 * rng.usize(..5) } else { 1 } {
            let any = rng.u64(..1 << 62);
            let value = pick(rng, &[1, 6, 7, 8, 0x21, 0x33, any, any >> 56]);
            put(rng, &mut payload, value);
        }
        if rng.u8(..4) == 0 {
            mutate(rng, &mut payload, WORDS);
        }
        put(rng, &mut wire, kind);
        put(rng, &mut wire, payload.len() as u64);
        wire.extend(payload);
    }
    mutate(rng, &mut wire, WORDS);
    wire
}

/// The frames that HTTP/3 defines or reserves, and whether the stream ends between two.
fn split(mut wire: &[u8]) -> (Vec<(u64, &[u8])>, bool) {
    let mut seen = Vec::new();
    while !wire.is_empty() {
        let mut frame =
            || Some((take(&mut wire)?, take(&mut wire).and_then(|n| wire.split_off(..n as usize))?));
        let Some(frame) = frame() else { return (seen, false) };
        seen.extend(matches!(frame.0, 0..=9 | 0xd).then_some(frame));
    }
    (seen, true)
}

/// `None` where the RFC leaves it open: a setting that is repeated.
fn is_valid_control(frames: &[(u64, &[u8])]) -> Option<bool> {
    for (index, &(kind, mut payload)) in frames.iter().enumerate() {
        let (mut numbers, is_small) = (Vec::new(), payload.len() as u64 <= MAX_FRAME);
        while !payload.is_empty() {
            let Some(number) = take(&mut payload) else { return Some(false) };
            numbers.push(number);
        }
        let names = Vec::from_iter(numbers.iter().step_by(2));
        let is_valid = match (kind, index) {
            (SETTINGS, 0) if (0..names.len()).any(|at| names[..at].contains(&names[at])) => return None,
            (SETTINGS, 0) => numbers.len() % 2 == 0 && !names.iter().any(|name| matches!(name, 0 | 2..=5)),
            (GOAWAY | MAX_PUSH_ID | CANCEL_PUSH, 1..) => numbers.len() == 1,
            _ => false,
        };
        if !is_valid || !is_small {
            return Some(false);
        }
    }
    Some(true)
}

fn control(chunks: Vec<Vec<u8>>) -> Result<(), Fault> {
    read_control(&mut Frames::new(chunks.into_iter())).now_or_never().unwrap()
}

fn framing(rng: &mut Rng) -> &'static str {
    let wire = stream(rng);
    let (wanted, is_whole) = split(&wire);
    let (mut frames, mut seen) = (Frames::new(cut(rng, &wire).into_iter()), Vec::new());
    let reading = async {
        while let Some((kind, length)) = frames.header().await? {
            seen.push((kind, frames.exactly(length as usize).await?));
        }
        Ok(())
    };
    let end = if is_whole { Ok(()) } else { Err(Fault::Connection(Code::H3_FRAME_ERROR)) };
    assert_eq!(reading.now_or_never().unwrap(), end, "{wire:x?}");
    assert!(seen.iter().map(|(kind, payload)| (*kind, &**payload)).eq(wanted.iter().copied()), "{wire:x?}");

    let verdict = control(cut(rng, &wire));
    assert_eq!(verdict, control(cut(rng, &wire)), "{wire:x?}");
    if let Some(is_valid) = is_valid_control(&wanted) {
        assert_eq!(verdict.is_ok(), is_valid && is_whole, "{verdict:?} for {wire:x?}");
    }
    if verdict.is_ok() { "control stream taken" } else { "control stream refused" }
}

fn round_trip(rng: &mut Rng) -> &'static str {
    let mut headers = HeaderMap::new();
    for _ in 0..rng.usize(..5) {
        let name = pick(rng, &["cookie", "accept", "content-type", "x-a", "!#$%&'*+-.^_`|~"]);
        let value = Vec::from_iter((0..pick(rng, &[0, 1, 2, 7, 130])).map(|_| rng.u8(32..)));
        headers.append(name, HeaderValue::from_bytes(&value).unwrap_or(HeaderValue::from_static("*/*")));
    }
    let status = rng.u16(100..1000);
    let [head, block] = fields::encode([(":status", &status.to_string())], &headers).unwrap();
    assert_eq!(split(&[&*head, &*block].concat()), (vec![(1, &*block)], true));
    let size = hostler_core::fields::size(&headers) as u32 + 42;
    let response = fields::response(&fields::decode(block.clone(), size).unwrap()).unwrap();
    assert_eq!((response.status().as_u16(), response.headers()), (status, &headers));
    assert_eq!(fields::decode(block, size - 1), Err(Fault::FieldsTooLarge));
    "round trip"
}

fn section(rng: &mut Rng) -> &'static str {
    let path = format!("/{}", phrase(rng, &["a", "/", "?", "%", "*", ".", "é"], 5));
    let mut written = vec![
        (":method", pick(rng, &["GET", "POST", "CONNECT", "OPTIONS"])),
        (":scheme", "https"),
        (":authority", pick(rng, &["a", "a.example:443", "[::1]:8"])),
        (":path", &path),
    ];
    let more =
        [(":protocol", "websocket"), (":path", "*"), ("te", "trailers"), ("x-a", "b"), ("upgrade", "")];
    written.extend((0..rng.usize(..3)).map(|_| pick(rng, &more)));
    written.retain(|_| rng.u8(..12) != 0);
    let mut field = |(name, value): (&str, &str)| {
        let mut both = [Vec::from(name), Vec::from(value)];
        if rng.u8(..4) == 0 {
            let side = rng.usize(..2);
            mutate(rng, &mut both[side], WORDS);
        }
        HeaderField::new(&*both[0], &*both[1])
    };
    let (written, mut block) = (Vec::from_iter(written.into_iter().map(&mut field)), Vec::new());
    qpack::encode_stateless(&mut block, &written).unwrap();
    let (is_damaged, limit) = (mutate(rng, &mut block, WORDS), pick(rng, &[200, 1 << 20, 1 << 20]));
    let Ok(section) = fields::decode(block.clone().into(), limit) else {
        assert!(is_damaged || written.iter().map(HeaderField::mem_size).sum::<usize>() > limit as usize);
        return "block refused";
    };
    assert!(is_damaged || section == written, "{written:?}");
    assert!(section.iter().map(HeaderField::mem_size).sum::<usize>() <= limit as usize);
    assert_eq!(block[0], 0, "{block:x?} needs a table that it may not have");
    let Ok(request) = fields::request(&section) else { return "request refused" };

    let sent = |name: &str| {
        let mut values = section.iter().filter(|field| *field.name == *name.as_bytes());
        let value = values.next().map(|field| String::from_utf8_lossy(&field.value));
        assert!(values.next().is_none(), "{section:?}");
        value
    };
    assert_eq!(Some(request.method().as_str()), sent(":method").as_deref());
    assert_eq!(request.uri().authority().map(|authority| authority.as_str()), sent(":authority").as_deref());
    // `http` drops a fragment, on every protocol.
    if let Some(path) = sent(":path") {
        assert!(path.starts_with('/') || path == "*", "{path:?}");
        assert_eq!(request.uri().path_and_query().map(|path| path.as_str()), path.split('#').next());
    }
    let regular = Vec::from_iter(section.iter().skip_while(|field| field.name.starts_with(b":")));
    assert_eq!(request.headers().len(), regular.len());
    for field in regular {
        let name = HeaderName::from_bytes(&field.name).unwrap_or_else(|_| panic!("{field:?} has no token"));
        assert!(request.headers().get_all(name).iter().any(|value| *value.as_bytes() == *field.value));
    }
    "request taken"
}

#[test]
fn fuzz_http3() {
    fuzzer::run("http3", 3000, |rng| pick(rng, &[framing, framing, section, section, round_trip])(rng));
}

#[test]
fn a_control_frame_with_bytes_after_its_number_is_refused() {
    for kind in [GOAWAY, MAX_PUSH_ID, CANCEL_PUSH].map(|kind| kind as u8) {
        assert_eq!(control(vec![vec![4, 0, kind, 2, 0x40, 0]]), Ok(()));
        assert_eq!(control(vec![vec![4, 0, kind, 2, 0, 0]]), Err(Fault::Connection(Code::H3_FRAME_ERROR)));
    }
}
