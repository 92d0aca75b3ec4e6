//! Liveness and readiness.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use hostler_core::{Cause, Facts, Failure, Handler, Period, Request, Response, path, within};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode, Uri};
use serde::Deserialize;

const MAX_CHECKS: usize = 16;

pub fn healthy() -> Response {
    report(StatusCode::OK, "ok\n".into())
}

fn report(status: StatusCode, text: String) -> Response {
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The route's `with`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ready {
    /// By name, the paths of routes that must answer a GET with 2xx.
    checks: BTreeMap<String, String>,
    /// For each. Default 2 s.
    timeout: Option<Period>,
}

/// Marks a check, which must not lead to more.
#[derive(Clone)]
struct Check;

impl Ready {
    pub fn build(
        self,
        is_leaving: impl Fn() -> bool + Send + Sync + 'static,
        routes: Handler,
    ) -> Result<Handler, String> {
        if self.checks.len() > MAX_CHECKS {
            return Err(format!("there may be {MAX_CHECKS} checks"));
        }
        let check = |(name, target): (String, String)| {
            let uri = format!("http://localhost{target}").parse().ok().filter(|_| target.starts_with('/'));
            let mut uri: Uri = uri.ok_or(format!("the check {name:?} is not a path"))?;
            path::normalise_uri(&mut uri).map_err(|failure| failure.detail)?;
            Ok((name, uri))
        };
        let checks: Arc<[(String, Uri)]> =
            self.checks.into_iter().map(check).collect::<Result<_, String>>()?;
        let limit = self.timeout.unwrap_or(Period::seconds(2));
        Ok(Handler::from_fn(move |request| {
            let own =
                is_leaving().then_some("draining").or(request.extensions().get::<Check>().map(|_| "loop"));
            let (checks, routes) = (checks.clone(), routes.clone());
            Box::pin(async move {
                let failed = match own {
                    Some(name) => vec![name.into()],
                    None => join_all(checks.iter().map(|check| run(check, &routes, limit)))
                        .await
                        .into_iter()
                        .flatten()
                        .collect(),
                };
                match failed.is_empty() {
                    true => healthy(),
                    false => {
                        report(StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", failed.join(", ")))
                    }
                }
            })
        }))
    }
}

/// Its name, if it fails.
async fn run((name, uri): &(String, Uri), routes: &Handler, limit: Period) -> Option<String> {
    let mut request = Request::default();
    *request.uri_mut() = uri.clone();
    request.extensions_mut().insert(Check);
    Facts::of(request.extensions_mut());
    let verdict = async {
        let mut response = routes.handle(request).await;
        if Failure::behind(&response)
            .is_some_and(|failure| matches!(failure.cause, Cause::NotFound | Cause::WrongMethod))
        {
            return Some(format!("{name} (no route takes GET {})", uri.path()));
        }
        (!(response.status().is_success() && response.body_mut().fill(1 << 20).await)).then(|| name.clone())
    };
    within(limit, verdict).await.unwrap_or_else(|| Some(name.clone()))
}
