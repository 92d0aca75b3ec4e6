//! Answers with the body that it gets from the address in `UPSTREAM`.

use std::sync::LazyLock;

use hostler_sdk::http::header::{CONTENT_TYPE, HeaderValue};
use hostler_sdk::{Error, Request, Response, outbound};

static URL: LazyLock<String> =
    LazyLock::new(|| format!("http://{}/", std::env::var("UPSTREAM").expect("the runner sets UPSTREAM")));

fn handle(_: Request) -> Result<Response, Error> {
    let answer = outbound::get(&URL)?;
    if answer.status() != 200 {
        return Err(Error::Other(format!("the upstream's status is {}", answer.status())));
    }
    // The body passes through the guest's memory, as it does in the `wasi:http` guest.
    let mut response = Response::new(answer.into_body().bytes()?.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}
hostler_sdk::handler!(handle);
