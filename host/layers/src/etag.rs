//! Tags responses and answers conditional reads (RFC 9110 §13.1). A handler's own tag is honoured.

use bytesize::ByteSize;
use hostler_core::{Around, Response, disk, fields};
use http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_MATCH,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body::Body as _;
use serde::Deserialize;

use crate::{Build, Setting};

/// Hashing more would hold up the worker.
const MAX_BODY: ByteSize = ByteSize::mib(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Etag {}

/// What a GET's conditions make of a 200 with this tag, if not a 200.
pub(crate) fn verdict(
    request: &HeaderMap,
    tag: Option<&HeaderValue>,
    modified: Option<&HeaderValue>,
) -> Option<StatusCode> {
    use headers::{Header, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, LastModified};

    if !request.keys().any(|name| [IF_MATCH, IF_NONE_MATCH, IF_MODIFIED_SINCE].contains(name)) {
        return None;
    }
    let tag = headers::ETag::decode(&mut tag.into_iter()).ok();
    if let Some(wanted) = request.typed_get::<IfMatch>()
        && !(wanted.is_any() || tag.as_ref().is_some_and(|tag| wanted.precondition_passes(tag)))
    {
        return Some(StatusCode::PRECONDITION_FAILED);
    }
    let is_known = match request.typed_get::<IfNoneMatch>() {
        Some(known) => known == IfNoneMatch::any() || tag.is_some_and(|tag| !known.precondition_passes(&tag)),
        None => (request.typed_get::<IfModifiedSince>())
            .zip(LastModified::decode(&mut modified.into_iter()).ok())
            .is_some_and(|(since, modified)| !since.is_modified(modified.into())),
    };
    is_known.then_some(StatusCode::NOT_MODIFIED)
}

/// Only a body of known length is waited for, since any other may be a live stream.
async fn tag(response: &mut Response, is_head: bool) -> Option<HeaderValue> {
    let is_kept = !fields::members(response.headers(), &CACHE_CONTROL)
        .any(|rule| rule.eq_ignore_ascii_case("no-store"));
    let declared = fields::content_length(response.headers()).ok().flatten();
    let length = response.body().size_hint().exact().or(declared)?;
    let is_whole = is_kept
        && !(is_head && length == 0)
        && length <= MAX_BODY.as_u64()
        && response.body_mut().fill(MAX_BODY.as_u64() as usize).await;
    let content = response.body().as_bytes().filter(|_| is_whole)?;
    format!("\"{:.32}\"", disk::digest(content)).try_into().ok()
}

impl Build for Etag {
    fn build(self, _: &Setting) -> Result<Around, String> {
        Ok(Around::new(|request, next| {
            let is_head = request.method() == Method::HEAD;
            if !is_head && request.method() != Method::GET {
                return next.handle(request);
            }
            let conditions = request.headers().iter().filter(|(name, _)| name.as_str().starts_with("if-"));
            let conditions: HeaderMap =
                conditions.map(|(name, value)| (name.clone(), value.clone())).collect();
            let is_upgrade = request
                .extensions()
                .get::<hostler_core::Facts>()
                .is_some_and(|facts| facts.exchange.upgrade.is_some());
            let reply = next.handle(request);
            Box::pin(async move {
                let mut response = reply.await;
                if response.status() != StatusCode::OK || is_upgrade {
                    return response;
                }
                if !response.headers().contains_key(ETAG) {
                    tag(&mut response, is_head).await.map(|tag| response.headers_mut().try_insert(ETAG, tag));
                }
                let headers = response.headers_mut();
                let Some(status) = verdict(&conditions, headers.get(ETAG), headers.get(LAST_MODIFIED)) else {
                    return response;
                };
                for name in [CONTENT_TYPE, CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_LANGUAGE] {
                    headers.remove(name);
                }
                *response.status_mut() = status;
                // The transport lets a guest finish the body of a 304.
                if status == StatusCode::NOT_MODIFIED {
                    response
                } else {
                    response.map(|_| Default::default())
                }
            })
        }))
    }
}
