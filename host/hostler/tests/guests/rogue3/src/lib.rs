//! A `wasi:http` 0.3 service that fills the host's memory and not its own. It answers 200 if nothing stops it.

use std::mem::forget;

use wasip3::http::types::{ErrorCode, Fields, Request, Response};
use wasip3::{wit_future, wit_stream};

struct Handler;
wasip3::http::service::export!(Handler);

impl wasip3::exports::http::handler::Guest for Handler {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let large = || Fields::from_list(&[("x-large".into(), vec![b'x'; 100 * 1024])]).unwrap();
        let mut headers = Fields::new();
        match request.get_path_with_query().unwrap().as_str() {
            "/leak-many" => (0..20_000).for_each(|_| forget(wit_stream::new::<u8>())),
            "/leak-fields" => (0..4000).for_each(|_| forget(large())),
            "/huge-header" => headers = large(),
            _ => {}
        }
        Ok(Response::new(headers, None, wit_future::new(|| Ok(None)).1).0)
    }
}
