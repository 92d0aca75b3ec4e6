//! Asks an issuer for JSON, within bounds.

use hostler_core::{Failure, Handler, Period, Request, within};
use http::HeaderValue;
use http::header::ACCEPT;
use serde::de::DeserializeOwned;

const TIMEOUT: Period = Period::seconds(5);
const MAX_ANSWER: usize = 512 * 1024;

pub async fn ask<T: DeserializeOwned>(client: &Handler, mut request: Request) -> Result<T, String> {
    let uri = request.uri().clone();
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
    let asking = async {
        let mut response = client.handle(request).await;
        if !response.status().is_success() {
            return Err(Failure::behind(&response)
                .map_or(format!("it answered {}", response.status()), Failure::to_string));
        }
        let is_whole = response.body_mut().fill(MAX_ANSWER).await;
        let json = response
            .body()
            .as_bytes()
            .filter(|_| is_whole)
            .ok_or("its answer broke off, or is over 512 KiB")?;
        serde_json::from_slice(json).map_err(|error| format!("its answer is not what was expected: {error}"))
    };
    let answer =
        within(TIMEOUT, asking).await.unwrap_or_else(|| Err(format!("it did not answer in {TIMEOUT}")));
    answer.map_err(|why| format!("{uri}: {why}"))
}

pub async fn get<T: DeserializeOwned>(client: &Handler, url: &str) -> Result<T, String> {
    ask(
        client,
        http::Request::get(url).body(Default::default()).map_err(|error| format!("{url:?}: {error}"))?,
    )
    .await
}
