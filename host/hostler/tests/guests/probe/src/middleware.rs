//! `with = { mode = "…" }` chooses what it does. By default it signs the request and the response with its `name`.

use std::time::Duration;

use hostler_sdk::{BoxError, Error, Next, Request, Response, context};

pub fn call(mut request: Request, next: Next) -> Result<Response, BoxError> {
    let name = context::setting("name").unwrap_or_default();
    Ok(match context::setting("mode").as_deref().unwrap_or("sign") {
        "deny" => return Err(Error::Denied.into()),
        "rewrite" => {
            *request.uri_mut() = name.parse()?;
            next.run(request)
        }
        "login" => {
            assert!(matches!(context::set("hostler.claims", "forged"), Err(Error::Denied)));
            context::set("user", &name)?;
            request.headers_mut().insert("hostler-peer", "forged".try_into()?);
            next.run(request)
        }
        "retry" => match next.try_run(request) {
            Err(Error::Failed) => {
                let mut again = Request::default();
                *again.uri_mut() = name.parse()?;
                next.try_run(again)?
            }
            other => other?,
        },
        "hurry" => next.timeout(Duration::from_millis(100)).try_run(request)?,
        "shout" => {
            let (head, body) = request.into_parts();
            next.run(Request::from_parts(head, format!("{}!", body.text()?.to_uppercase()).into()))
        }
        _ => {
            request.headers_mut().append("x-trail", name.parse()?);
            let mut response = next.run(request);
            response.headers_mut().append("x-trail", name.parse()?);
            response.headers_mut().insert("x-count", crate::count().into());
            response
        }
    })
}
