//! The benchmark's routes on `wasi:http` 0.3, straight on the bindings so that no framework is measured.

use wasip3::http::types::{ErrorCode, Fields, Method, Request, Response};
use wasip3::wit_bindgen::{StreamResult, spawn_local};
use wasip3::{wit_future, wit_stream};

const JSON: &str = "application/json";
const READ_SIZE: usize = 4096;

struct Bench;

wasip3::http::service::export!(Bench);

impl wasip3::exports::http::handler::Guest for Bench {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let path = request.get_path_with_query().unwrap_or_default();
        let length = path.strip_prefix("/bytes/").and_then(|length| length.parse().ok());
        Ok(match (request.get_method(), path.as_str(), length) {
            (Method::Get, "/", _) => respond(200, JSON, br#"{"ok":true}"#.into()),
            (Method::Get, _, Some(length)) => respond(200, "application/octet-stream", vec![b'x'; length]),
            (Method::Post, "/echo", _) => respond(200, JSON, read(request).await),
            _ => respond(404, "text/plain", b"not found".into()),
        })
    }
}

/// Reads into spare room, where `collect` starts from an empty buffer and calls the host at each doubling.
async fn read(request: Request) -> Vec<u8> {
    let (_, outcome) = wit_future::new(|| Ok(()));
    let (mut stream, _trailers) = Request::consume_body(request, outcome);
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(READ_SIZE);
        match stream.read(bytes).await {
            (StreamResult::Complete(_), more) => bytes = more,
            (_, all) => return all,
        }
    }
}

fn respond(status: u16, content_type: &str, bytes: Vec<u8>) -> Response {
    let headers = Fields::from_list(&[
        ("content-type".into(), content_type.into()),
        ("content-length".into(), bytes.len().to_string().into()),
    ]);
    let (mut writer, body) = wit_stream::new();
    let (_, trailers) = wit_future::new(|| Ok(None));
    let (response, _sent) = Response::new(headers.expect("the headers are valid"), Some(body), trailers);
    if status != 200 {
        response.set_status_code(status).expect("the status is valid");
    }
    spawn_local(async move {
        writer.write_all(bytes).await;
    });
    response
}
