//! `multipart/form-data`, read as it arrives, so an upload of any size takes little memory.
//!
//! ```
//! use hostler_sdk::multipart::{Limits, Multipart};
//! # let body = "--x\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nhi\r\n--x--\r\n";
//! # let request = http::Request::builder().header("content-type", "multipart/form-data; boundary=x").body(body.into())?;
//!
//! let mut form = Multipart::new(request, Limits::default())?;
//! while let Some(part) = form.next_part()? {
//!     assert_eq!(part.name(), Some("note"));
//!     assert_eq!(part.text()?, "hi");
//! }
//! # Ok::<_, hostler_sdk::BoxError>(())
//! ```

#[cfg(test)]
mod fuzz;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use bytes::Bytes;
use http::header::CONTENT_TYPE;

use crate::service::block_on;
use crate::{Error, Request, error};

/// How much may be read in search of a part's first byte: its head, with the chunks on either side.
const MAX_HEAD: usize = 256 * 1024;

/// Past any of them, the error is [`Error::TooLarge`]. The server's `limits.body` applies too.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub parts: usize,
    pub part_bytes: u64,
    pub total_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { parts: 1000, part_bytes: 10 << 20, total_bytes: 100 << 20 }
    }
}

pub struct Multipart {
    parser: multer::Multipart<'static>,
    open: Option<multer::Field<'static>>,
    parts_left: usize,
    /// How many bytes the parser has taken since it last gave any.
    taken: Arc<AtomicUsize>,
}

/// It borrows its form, since parts come one after another. What is left unread is skipped.
pub struct Part<'a> {
    field: &'a mut multer::Field<'static>,
    taken: &'a AtomicUsize,
}

fn refusal(error: multer::Error) -> Error {
    match error {
        multer::Error::FieldSizeExceeded { .. } | multer::Error::StreamSizeExceeded { .. } => Error::TooLarge,
        multer::Error::StreamReadFailed(source) => error::unwrap(source),
        other => error::invalid(other),
    }
}

impl Multipart {
    pub fn new(request: Request, limits: Limits) -> Result<Self, Error> {
        let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let boundary = multer::parse_boundary(kind.unwrap_or_default()).map_err(refusal)?;
        let taken = Arc::<AtomicUsize>::default();
        let (mut body, count, mut waits) = (request.into_body(), taken.clone(), 0);
        // multer reads for as long as chunks are ready, and a body always is. So it is given one only when it asks
        // twice without having given anything, which means that it needs one.
        let chunks = futures_util::stream::poll_fn(move |cx| {
            let before = count.load(Relaxed);
            waits = if before == 0 { 0 } else { waits + 1 };
            if waits < 2 {
                count.store(before.max(1), Relaxed);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            waits = 0;
            let chunk = if before > MAX_HEAD { Err(Error::TooLarge) } else { body.chunk() };
            count.fetch_add(chunk.iter().flatten().map(Bytes::len).sum(), Relaxed);
            Poll::Ready(chunk.transpose())
        });
        let sizes = multer::SizeLimit::new().per_field(limits.part_bytes).whole_stream(limits.total_bytes);
        let parser = multer::Multipart::with_constraints(
            chunks,
            boundary,
            multer::Constraints::new().size_limit(sizes),
        );
        Ok(Self { parser, open: None, parts_left: limits.parts, taken })
    }

    pub fn next_part(&mut self) -> Result<Option<Part<'_>>, Error> {
        if let Some(mut field) = self.open.take() {
            let mut skipped = Part { field: &mut field, taken: &self.taken };
            while skipped.chunk()?.is_some() {}
        }
        self.taken.store(0, Relaxed);
        let Some(field) = block_on(self.parser.next_field())?.map_err(refusal)? else { return Ok(None) };
        self.parts_left = self.parts_left.checked_sub(1).ok_or(Error::TooLarge)?;
        Ok(Some(Part { field: self.open.insert(field), taken: &self.taken }))
    }
}

impl Part<'_> {
    pub fn name(&self) -> Option<&str> {
        self.field.name()
    }

    /// As the client wrote it, so it may hold a path or markup.
    pub fn file_name(&self) -> Option<&str> {
        self.field.file_name()
    }

    pub fn headers(&self) -> &http::HeaderMap {
        self.field.headers()
    }

    /// Waits for the next chunk; `None` at the part's end.
    pub fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        self.taken.store(0, Relaxed);
        block_on(self.field.chunk())?.map_err(refusal)
    }

    pub fn bytes(mut self) -> Result<Vec<u8>, Error> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk()? {
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    }

    pub fn text(self) -> Result<String, Error> {
        String::from_utf8(self.bytes()?).map_err(error::invalid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Body;

    fn form(body: Vec<u8>, chunk: usize, sent: Arc<AtomicUsize>, limits: Limits) -> Multipart {
        let chunks = Vec::from_iter(body.chunks(chunk).map(Vec::from));
        let chunks = chunks.into_iter().inspect(move |chunk| _ = sent.fetch_add(chunk.len(), Relaxed));
        let request = http::Request::builder().header(CONTENT_TYPE, "multipart/form-data; boundary=edge");
        Multipart::new(request.body(Body::from_chunks(chunks.map(Ok::<_, Error>))).unwrap(), limits).unwrap()
    }

    fn encode(parts: &[Vec<u8>]) -> Vec<u8> {
        let head = |n| format!("--edge\r\nContent-Disposition: form-data; name=\"{n}\"\r\n\r\n").into_bytes();
        let parts = parts.iter().enumerate().flat_map(|(n, part)| [&head(n), &part[..], b"\r\n"].concat());
        parts.chain(*b"--edge--\r\n").collect()
    }

    fn read(mut form: Multipart) -> Result<Vec<Vec<u8>>, Error> {
        let mut parts = Vec::new();
        while let Some(part) = form.next_part()? {
            parts.push(part.bytes()?);
        }
        Ok(parts)
    }

    #[test]
    fn parts_arrive_whole_however_the_body_is_cut() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let part = |rng: &mut fastrand::Rng| {
                (0..rng.usize(..200)).map(|_| *rng.choice(b"\r\n-edx").unwrap()).collect()
            };
            let parts = Vec::from_iter((0..rng.usize(1..5)).map(|_| part(&mut rng)));
            let (body, chunk) = (encode(&parts), rng.usize(1..100));
            assert_eq!(read(form(body.clone(), chunk, Arc::default(), Limits::default())).unwrap(), parts);
            let cut = body[..rng.usize(..body.len() - 4)].to_vec();
            assert!(matches!(
                read(form(cut, chunk, Arc::default(), Limits::default())),
                Err(Error::Invalid(_))
            ));
        }
    }

    #[test]
    fn it_reads_little_ahead_and_stops_at_each_limit() {
        let sent = Arc::<AtomicUsize>::default();
        let mut many = form(encode(&vec![vec![b'x'; 1000]; 1000]), 8192, sent.clone(), Limits::default());
        (0..100).for_each(|_| assert!(many.next_part().unwrap().is_some()));
        assert!(sent.load(Relaxed) < 130_000, "{sent:?}");

        let (body, usual) = (encode(&vec![vec![b'x'; 100]; 3]), Limits::default());
        for limits in [
            Limits { parts: 2, ..usual },
            Limits { part_bytes: 99, ..usual },
            Limits { total_bytes: 300, ..usual },
        ] {
            assert!(
                matches!(read(form(body.clone(), 50, Arc::default(), limits)), Err(Error::TooLarge)),
                "{limits:?}"
            );
        }
        let endless_head = [&b"--edge\r\nx: "[..], &vec![b'x'; 10 << 20]].concat();
        assert!(matches!(read(form(endless_head, 8192, Arc::default(), usual)), Err(Error::TooLarge)));
    }
}
