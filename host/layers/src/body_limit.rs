//! Refuses a request body over a size with 413: at once if its length is declared, and otherwise as it arrives.

use bytesize::ByteSize;
use futures_util::{FutureExt, StreamExt};
use hostler_core::{Around, Body, Cause, Facts, Failure};
use http_body::Body as _;
use http_body_util::{BodyStream, StreamBody};
use serde::Deserialize;

use crate::{Build, Setting};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BodyLimit {
    max: ByteSize,
}

impl Build for BodyLimit {
    fn build(self, _: &Setting) -> Result<Around, String> {
        let max = self.max;
        let refusal = move || Cause::BodyTooLarge.because(format!("the limit is {max}"));
        Ok(Around::new(move |mut request, next| {
            match request.body().size_hint().exact() {
                Some(length) if length > max.as_u64() => return refusal().into(),
                Some(_) => return next.handle(request),
                None => {}
            }
            let exchange = Facts::of(request.extensions_mut()).exchange.clone();
            let (witness, mut seen) = (exchange.clone(), 0);
            let check = move |frame: Result<http_body::Frame<bytes::Bytes>, Failure>| {
                seen += frame
                    .iter()
                    .filter_map(|frame| frame.data_ref())
                    .map(|data| data.len() as u64)
                    .sum::<u64>();
                if seen <= max.as_u64() {
                    return frame;
                }
                witness.fail_upload(refusal());
                Err(refusal())
            };
            let request = request.map(|body| Body::new(StreamBody::new(BodyStream::new(body).map(check))));
            Box::pin(next.handle(request).map(move |response| {
                exchange.upload_failure().cloned().map_or(response, Failure::into_response)
            }))
        }))
    }
}
