//! A `wasi:http` 0.3 service: the shared routes, and `/pass`, whose body never enters the guest.

use std::time::Duration;

use routes::{Action, Header, PARTIAL, Reply, Uri};
use wasip3::clocks::monotonic_clock;
use wasip3::http::client;
use wasip3::http::types::{ErrorCode, Fields, Method, Request, Response, Scheme};
use wasip3::wit_bindgen::{FutureReader, StreamReader, StreamResult, StreamWriter};
use wasip3::{spawn_local, wit_future, wit_stream};

const READ_SIZE: usize = 64 * 1024;

/// How a body ends: with its trailers, if any, or with an error.
type End = Result<Option<Fields>, ErrorCode>;
type Body = (StreamReader<u8>, FutureReader<End>);

struct Handler;
wasip3::http::service::export!(Handler);

impl wasip3::exports::http::handler::Guest for Handler {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let head = routes::head!(
            request.get_method(),
            request.get_scheme(),
            request.get_authority(),
            request.get_path_with_query(),
            request.get_headers().copy_all()
        );
        Ok(match head.target.as_str() {
            "/pass" => response(200, &routes::trailer_header(head), consume(request)),
            _ => act(routes::route(head), request).await,
        })
    }
}

async fn act(action: Action, request: Request) -> Response {
    match action {
        Action::Reply(reply) => send(reply),
        Action::Echo(headers) => {
            let from = consume(request);
            response(200, &headers, produce(|to| echo(from, to)))
        }
        Action::Sleep(duration, reply) => {
            sleep(duration).await;
            send(reply)
        }
        Action::TrapAfterHead(pause) => {
            let body = produce(move |mut to| async move {
                to.write_all(PARTIAL.into()).await;
                sleep(pause).await;
                routes::trap()
            });
            response(200, &[], body)
        }
        Action::Fetch(url) => send(Reply::fetched(fetch(&url).await)),
    }
}

fn send(reply: Reply) -> Response {
    let body = produce(|mut to| async move {
        for chunk in reply.chunks {
            write(&mut to, chunk).await?;
        }
        Ok(None)
    });
    response(reply.status, &reply.headers, body)
}

fn response(status: u16, headers: &[Header], (stream, end): Body) -> Response {
    let fields = Fields::new();
    for (name, value) in headers {
        fields.append(name, value).unwrap();
    }
    let (response, _sent) = Response::new(fields, Some(stream), end);
    response.set_status_code(status).unwrap();
    response
}

fn consume(request: Request) -> Body {
    let (_, outcome) = wit_future::new(|| Ok(()));
    Request::consume_body(request, outcome)
}

/// A body that `writer` fills after the handler has returned its head.
fn produce<F: Future<Output = End> + 'static>(writer: impl FnOnce(StreamWriter<u8>) -> F) -> Body {
    let (to, stream) = wit_stream::new();
    let (finish, end) = wit_future::new(|| Err(ErrorCode::HttpResponseIncomplete));
    let written = writer(to);
    spawn_local(async move { _ = finish.write(written.await).await });
    (stream, end)
}

async fn write(to: &mut StreamWriter<u8>, chunk: Vec<u8>) -> Result<(), ErrorCode> {
    let unsent = to.write_all(chunk).await;
    if unsent.is_empty() { Ok(()) } else { Err(ErrorCode::ConnectionTerminated) }
}

async fn echo((mut from, end): Body, mut to: StreamWriter<u8>) -> End {
    loop {
        let (status, chunk) = from.read(Vec::with_capacity(READ_SIZE)).await;
        if !chunk.is_empty() {
            write(&mut to, chunk).await?;
        }
        if status == StreamResult::Dropped {
            return end.await;
        }
    }
}

async fn sleep(duration: Duration) {
    monotonic_clock::wait_for(duration.as_nanos() as u64).await;
}

async fn fetch(url: &Uri) -> Result<u16, ErrorCode> {
    let (_, no_trailers) = wit_future::new(|| Ok(None));
    let (request, _sent) = Request::new(Fields::new(), None, no_trailers, None);
    routes::set_url!(request, url);
    Ok(client::send(request).await?.get_status_code())
}
