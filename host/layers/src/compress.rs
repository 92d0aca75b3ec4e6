//! Compresses responses. Unlike tower-http's, it weakens a strong tag, obeys `no-transform`, gives a small body its length,
//! and counts its encoders against the tenant's memory.

use std::io::{self, Write};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use bytesize::ByteSize;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::FutureExt;
use hostler_core::{Around, Body, Budget, Cause, Charge, Failure, Response, fields};
use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::{Body as HttpBody, Frame};
use serde::Deserialize;

use crate::coding::Coding;
use crate::{Build, Setting};

/// So much is compressed before the worker serves others: under a millisecond.
const SLICE: usize = 64 * 1024;
/// 256 KiB, which bounds an encoder to about [`ENCODER_BYTES`].
const WINDOW_LOG: u32 = 18;
const ENCODER_BYTES: u64 = 1536 * 1024;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compress {
    /// The best first.
    encodings: Vec<Coding>,
    min: ByteSize,
    /// Media types, beside those that are known to be text.
    types: crate::option::Words,
}

impl Default for Compress {
    fn default() -> Self {
        let encodings = vec![Coding::Zstd, Coding::Br, Coding::Gzip, Coding::Deflate];
        Self { encodings, min: ByteSize::kib(1), types: Default::default() }
    }
}

impl Build for Compress {
    fn build(mut self, setting: &Setting) -> Result<Around, String> {
        self.encodings.truncate(4);
        let policy = Arc::new((self, setting.memory.clone()));
        Ok(Around::new(move |request, next| {
            let (coding, policy) =
                (Coding::choose(request.headers(), policy.0.encodings.iter().copied()), policy.clone());
            Box::pin(next.handle(request).map(move |response| policy.0.apply(response, coding, &policy.1)))
        }))
    }
}

impl Compress {
    fn suits(&self, headers: &HeaderMap) -> bool {
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
        let is_text = kind.starts_with("text/")
            || ["json", "+xml", "/xml", "/javascript", "/wasm", "/yaml", "/ttf", "/otf"]
                .iter()
                .any(|end| kind.ends_with(end));
        (is_text || self.types.0.iter().any(|listed| listed.eq_ignore_ascii_case(&kind)))
            && kind != "text/event-stream"
            && !headers.contains_key(CONTENT_ENCODING)
            && !fields::members(headers, &CACHE_CONTROL).any(|rule| rule.eq_ignore_ascii_case("no-transform"))
    }

    fn apply(&self, mut response: Response, coding: Option<Coding>, memory: &Arc<Budget>) -> Response {
        fields::vary(response.headers_mut(), "Accept-Encoding");
        let length = response.body().size_hint().exact();
        let is_wanted = length.is_none_or(|length| length >= self.min.as_u64().max(1))
            && !matches!(
                response.status(),
                StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED | StatusCode::PARTIAL_CONTENT
            )
            && !response.headers().contains_key(CONTENT_RANGE);
        let start =
            |coding| Some((coding, memory.charge(ENCODER_BYTES)?, Encoder::new(coding, length).ok()?));
        let Some((coding, _charge, encoder)) =
            coding.filter(|_| is_wanted && self.suits(response.headers())).and_then(start)
        else {
            return response;
        };
        let headers = response.headers_mut();
        let left = fields::content_length(headers).ok().flatten();
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        _ = headers.try_insert(CONTENT_ENCODING, coding.field());
        if let Some(tag) = headers.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")) {
            _ = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat()).map(|weak| *tag = weak);
        }
        response.map(|source| {
            let is_small = source.as_bytes().is_some_and(|bytes| bytes.len() <= SLICE);
            let (encoder, unflushed, unyielded, trailers) = (Some(encoder), false, 0, None);
            let mut body =
                Body::new(Compressed { source, encoder, left, unflushed, unyielded, trailers, _charge });
            if is_small {
                body.gather(&mut Context::from_waker(std::task::Waker::noop()), usize::MAX);
            }
            body
        })
    }
}

enum Encoder {
    Zstd(zstd::stream::write::Encoder<'static, Vec<u8>>),
    Br(Box<brotli::CompressorWriter<Vec<u8>>>),
    Gzip(GzEncoder<Vec<u8>>),
    Deflate(ZlibEncoder<Vec<u8>>),
}

macro_rules! each {
    ($encoder:expr, $inner:ident => $call:expr) => {
        match $encoder {
            Encoder::Zstd($inner) => $call,
            Encoder::Br($inner) => $call,
            Encoder::Gzip($inner) => $call,
            Encoder::Deflate($inner) => $call,
        }
    };
}

impl Encoder {
    /// At levels that cost about what sending does. A window no larger than the body is quicker to set up.
    fn new(coding: Coding, length: Option<u64>) -> io::Result<Self> {
        let window = length.map_or(WINDOW_LOG, |length| (length.max(1).ilog2() + 1).clamp(10, WINDOW_LOG));
        Ok(match coding {
            Coding::Zstd => {
                let mut encoder = zstd::stream::write::Encoder::new(Vec::new(), 3)?;
                encoder.window_log(window)?;
                Self::Zstd(encoder)
            }
            Coding::Br => Self::Br(brotli::CompressorWriter::new(Vec::new(), 4096, 3, window).into()),
            Coding::Gzip => Self::Gzip(GzEncoder::new(Vec::new(), Compression::new(4))),
            Coding::Deflate => Self::Deflate(ZlibEncoder::new(Vec::new(), Compression::new(4))),
        })
    }

    fn take(&mut self) -> Vec<u8> {
        std::mem::take(each!(self, inner => inner.get_mut()))
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Zstd(inner) => inner.finish(),
            Self::Br(inner) => Ok(inner.into_inner()),
            Self::Gzip(inner) => inner.finish(),
            Self::Deflate(inner) => inner.finish(),
        }
    }
}

struct Compressed {
    source: Body,
    /// `None` once it has finished.
    encoder: Option<Encoder>,
    /// Of the length that the handler declared, which the transport does not get to check.
    left: Option<u64>,
    unflushed: bool,
    unyielded: usize,
    trailers: Option<Frame<Bytes>>,
    _charge: Charge,
}

impl Compressed {
    /// The next output, which may be empty.
    fn step(&mut self, mut encoder: Encoder, cx: &mut Context<'_>) -> Result<Poll<Vec<u8>>, Failure> {
        let broken = |error: io::Error| Cause::Crashed.because(format!("compression failed: {error}"));
        let wrong_length = || Cause::Crashed.because("its length differs from its Content-Length");
        let output = match Pin::new(&mut self.source).poll_frame(cx)?.map(|frame| frame.map(Frame::into_data))
        {
            Poll::Ready(Some(Ok(mut data))) => {
                self.source.unread(data.split_off(data.len().min(SLICE)));
                self.left = self
                    .left
                    .map(|left| left.checked_sub(data.len() as u64).ok_or_else(wrong_length))
                    .transpose()?;
                each!(&mut encoder, inner => inner.write_all(&data)).map_err(broken)?;
                (self.unflushed, self.unyielded) = (true, self.unyielded + data.len().max(1));
                Poll::Ready(encoder.take())
            }
            Poll::Ready(_) if self.left > Some(0) => return Err(wrong_length()),
            Poll::Ready(end) => {
                self.trailers = end.and_then(Result::err);
                return encoder.finish().map(Poll::Ready).map_err(broken);
            }
            // A client gets what a stream has said so far whenever that pauses.
            Poll::Pending if std::mem::take(&mut self.unflushed) => {
                each!(&mut encoder, inner => inner.flush()).map_err(broken)?;
                Poll::Ready(encoder.take())
            }
            Poll::Pending => Poll::Pending,
        };
        self.encoder = Some(encoder);
        Ok(output)
    }
}

impl HttpBody for Compressed {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        loop {
            if self.unyielded > SLICE {
                self.unyielded = 0;
                _ = pin!(tokio::task::yield_now()).poll(cx);
                return Poll::Pending;
            }
            let Some(encoder) = self.encoder.take() else { return Poll::Ready(self.trailers.take().map(Ok)) };
            let output = std::task::ready!(self.step(encoder, cx)?);
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
    }
}
