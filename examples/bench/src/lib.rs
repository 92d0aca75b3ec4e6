//! The workloads that benches/ measures.

use hostler_sdk::http::header::{CONTENT_TYPE, HeaderValue};
use hostler_sdk::{Body, Error, Request, Response};

/// A longer reply is streamed in chunks of this size, so that it needs no more memory.
const CHUNK: u64 = 256 * 1024;

fn handle(request: Request) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let (kind, body) = match head.uri.path() {
        "/" => ("application/json", r#"{"ok":true}"#.into()),
        "/echo" => ("application/json", body),
        path => {
            let count = path.strip_prefix("/bytes/").and_then(|count| count.parse().ok());
            (
                "application/octet-stream",
                bytes(count.ok_or(Error::Invalid("the path is not /bytes/N".into()))?),
            )
        }
    };
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}
hostler_sdk::handler!(handle);

fn bytes(count: u64) -> Body {
    if count <= CHUNK {
        return vec![b'x'; count as usize].into();
    }
    let chunk = move |at: u64| Ok::<_, Error>(vec![b'x'; CHUNK.min(count - at) as usize]);
    Body::from_chunks((0..count).step_by(CHUNK as usize).map(chunk))
}
