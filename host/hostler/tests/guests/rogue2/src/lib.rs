//! A `wasi:http` 0.2 handler that fills the host's memory and not its own. It answers 200 if nothing stops it.

use std::mem::forget;

use wasip2::http::types::{
    Fields, IncomingRequest, Method, OutgoingRequest, OutgoingResponse, ResponseOutparam,
};

const PIECE: usize = 100 * 1024;
/// About 400 MiB in all, in fewer handles than an instance may hold.
const PIECES: usize = 4000;

struct Handler;
wasip2::http::proxy::export!(Handler);

impl wasip2::exports::http::incoming_handler::Guest for Handler {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let piece = "x".repeat(PIECE);
        let large = || Fields::from_list(&[("x-large".into(), piece.clone().into())]).unwrap();
        let mut headers = Fields::new();
        match request.path_with_query().unwrap().as_str() {
            "/leak-many" => (0..20_000).for_each(|_| forget(Fields::new())),
            "/leak-fields" => (0..PIECES).for_each(|_| forget(large())),
            "/leak-methods" => (0..PIECES).for_each(|_| {
                let request = OutgoingRequest::new(Fields::new());
                request.set_method(&Method::Other(piece.clone())).unwrap();
                forget(request);
            }),
            "/leak-bodies" => (0..PIECES / 10).for_each(|_| {
                let response = OutgoingResponse::new(Fields::new());
                let body = response.body().unwrap();
                let stream = body.write().unwrap();
                for _ in 0..10 {
                    stream.check_write().unwrap();
                    stream.write(piece.as_bytes()).unwrap();
                }
                forget((stream, body, response));
            }),
            "/huge-header" => headers = large(),
            _ => {}
        }
        ResponseOutparam::set(out, Ok(OutgoingResponse::new(headers)));
    }
}
