//! Sends a request again after a failure, or a 502, 503 or 504, where that cannot do anything twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use hostler_core::{Cause, Failure, Handler, Period, Request, Response};
use http::Method;
use http::header::RETRY_AFTER;
use serde::Deserialize;

/// A retry costs this much, and each request earns its `budget`.
const PRICE: u32 = 100;
/// Retries that can be saved up, and that there are at first: enough for what is in flight when one endpoint dies.
const RESERVE: u32 = 500;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// More tries after the first. Default 2.
    pub times: u8,
    /// The first wait is from half of this to all of it, and each further one twice as long. Default 25 ms.
    pub backoff: Period,
    /// The longest wait. A `Retry-After` that asks for more ends the tries. Default 5 s.
    pub max_wait: Period,
    /// Retries as a percentage of requests, so that they cannot multiply an outage. Default 20.
    pub budget: u8,
}

impl Default for Retry {
    fn default() -> Self {
        Self { times: 2, backoff: Period::millis(25), max_wait: Period::seconds(5), budget: 20 }
    }
}

/// The extension of a request that has failed before.
#[derive(Clone)]
pub struct Again;

/// A copy, unless the body is streamed.
pub fn replay(request: &Request) -> Option<Request> {
    let mut copy = Request::new(request.body().as_bytes()?.clone().into());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    (*copy.headers_mut(), *copy.extensions_mut()) = (request.headers().clone(), request.extensions().clone());
    Some(copy)
}

struct Savings(AtomicU32);

impl Savings {
    fn earn(&self, percent: u8) {
        _ = self.0.fetch_update(Relaxed, Relaxed, |saved| {
            (saved < RESERVE * PRICE).then_some(saved + u32::from(percent))
        });
    }

    fn spend(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |saved| saved.checked_sub(PRICE)).is_ok()
    }
}

impl Retry {
    /// How long to wait before retry number `done + 1`, if there is to be one. `jitter` is from 0 to 1.
    fn wait(
        &self,
        done: u8,
        method: &Method,
        response: &Response,
        jitter: f64,
        now: SystemTime,
    ) -> Option<Duration> {
        let is_safe = method.is_idempotent() || method == "QUERY";
        let asked = || {
            let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
            let date = || Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default());
            text.parse().ok().map(Duration::from_secs).or_else(date)
        };
        let asked = match Failure::behind(response).map(|failure| failure.cause) {
            Some(Cause::Unreachable) => None,
            Some(Cause::Upstream | Cause::Timeout) if is_safe => None,
            None if is_safe && matches!(response.status().as_u16(), 502..=504) => asked(),
            _ => return None,
        };
        let backoff = self
            .backoff
            .get()
            .saturating_mul(1 << done.min(20))
            .min(self.max_wait.get())
            .mul_f64(0.5 + jitter / 2.0);
        Some(backoff.max(asked.unwrap_or_default()))
            .filter(|wait| done < self.times && *wait <= self.max_wait.get())
    }
}

impl tower::Layer<Handler> for Retry {
    type Service = Handler;

    fn layer(&self, inner: Handler) -> Handler {
        let shared = Arc::new((*self, Savings((RESERVE * PRICE).into()), inner));
        Handler::from_fn(move |mut request| {
            let shared = shared.clone();
            Box::pin(async move {
                let ((retry, savings, inner), mut done) = (&*shared, 0);
                savings.earn(retry.budget);
                loop {
                    let spare = replay(&request);
                    let response = inner.handle(request).await;
                    let Some(spare) = spare.filter(|_| response.status().is_server_error()) else {
                        return response;
                    };
                    let wait =
                        retry.wait(done, spare.method(), &response, fastrand::f64(), SystemTime::now());
                    let Some(wait) = wait.filter(|_| savings.spend()) else { return response };
                    drop(response);
                    Box::pin(tokio::time::sleep(wait)).await;
                    (request, done) = (spare, done + 1);
                    request.extensions_mut().insert(Again);
                }
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    fn answer(status: u16, retry_after: &str) -> Response {
        http::Response::builder()
            .status(status)
            .header(RETRY_AFTER, retry_after)
            .body(Default::default())
            .unwrap()
    }

    #[test]
    fn only_what_cannot_happen_twice_is_retried() {
        let retries = |method: &str, response: Response| {
            Retry::default().wait(0, &method.parse().unwrap(), &response, 0.0, UNIX_EPOCH).is_some()
        };
        let failed = |cause: Cause| Failure::from(cause).into_response();
        for (method, is_safe) in
            [("GET", true), ("PUT", true), ("QUERY", true), ("POST", false), ("PATCH", false)]
        {
            assert!(retries(method, failed(Cause::Unreachable)));
            for response in [
                failed(Cause::Upstream),
                failed(Cause::Timeout),
                answer(502, ""),
                answer(503, ""),
                answer(504, ""),
            ] {
                assert_eq!(retries(method, response), is_safe, "{method}");
            }
            for response in
                [failed(Cause::Prohibited), failed(Cause::Overloaded), answer(500, ""), answer(429, "")]
            {
                assert!(!retries(method, response), "{method}");
            }
        }
    }

    #[test]
    fn waits_double_with_jitter_and_follow_retry_after_up_to_their_cap() {
        let retry = Retry { times: 255, ..Retry::default() };
        let millis = |done, asked, jitter| {
            retry
                .wait(done, &Method::GET, &answer(503, asked), jitter, UNIX_EPOCH)
                .map(|wait| wait.as_millis())
        };
        assert_eq!([0, 1, 2, 254].map(|done| millis(done, "", 1.0)), [25, 50, 100, 5000].map(Some));
        assert_eq!([millis(2, "", 0.0), millis(255, "", 0.0)], [Some(50), None]);
        let asked = ["5", "6", "Thu, 01 Jan 1970 00:00:03 GMT", "18446744073709551615", "soon"];
        assert_eq!(asked.map(|asked| millis(0, asked, 1.0)), [Some(5000), None, Some(3000), None, Some(25)]);
    }

    #[test]
    fn an_outage_gets_only_the_budgets_share_of_retries() {
        let savings = Savings((RESERVE * PRICE).into());
        let retries: usize =
            (0..10_000).map(|_| (savings.earn(20), (0..2).filter(|_| savings.spend()).count()).1).sum();
        assert_eq!(retries, RESERVE as usize + 2000 - 1);
    }
}
