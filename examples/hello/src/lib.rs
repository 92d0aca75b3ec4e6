//! A handler, and a middleware in front of it.

use hostler_sdk::{BoxError, Next, Request, Response, context, http};

fn greet(_: Request) -> http::Result<http::Response<String>> {
    let greeting = context::config("greeting").unwrap_or_default();
    http::Response::builder()
        .header("content-type", "text/plain; charset=utf-8")
        .body(format!("{greeting}\n"))
}
hostler_sdk::handler!(greet);

fn sign(request: Request, next: Next) -> Result<Response, BoxError> {
    let mut response = next.run(request);
    response.headers_mut().insert("x-greeted-by", context::setting("name").unwrap_or_default().try_into()?);
    Ok(response)
}
hostler_sdk::middleware!(sign);

#[cfg(test)]
mod tests {
    use hostler_sdk::testing::Context;

    use super::*;

    #[test]
    fn the_greeting_is_signed() {
        Context::default().config("greeting", "Hi").setting("name", "me").enter();
        let response = sign(Request::default(), Next::from_fn(greet)).unwrap();
        assert_eq!(response.headers()["x-greeted-by"], "me");
        assert_eq!(response.into_body().text().unwrap(), "Hi\n");
    }
}
