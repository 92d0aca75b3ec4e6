//! Requests to what the component's `outbound` lists. An upstream's name stands as the host: `http://billing/invoices`.
//!
//! Any status is a response. [`Error::Denied`] is a URL that is not listed, and [`Error::Upstream`] is no answer. No
//! redirect is followed.
//!
//! ```no_run
//! use hostler_sdk::{Error, Request, Response, outbound};
//!
//! fn both(_: Request) -> Result<Response, Error> {
//!     let stock = outbound::start(outbound::request("GET", "http://stock/7", ())?, None)?;
//!     let price = outbound::get("https://prices.example/7")?.into_body().text()?;
//!     Ok(Response::new(format!("{} at {price}", stock.wait()?.into_body().text()?).into()))
//! }
//! ```

use std::time::Duration;

use crate::bindings::hostler::http::{outbound, types};
use crate::{Body, Error, Request, Response, wire};

pub fn request(method: &str, url: &str, body: impl Into<Body>) -> Result<Request, Error> {
    http::Request::builder()
        .method(method)
        .uri(url)
        .body(body.into())
        .map_err(|error| Error::Other(format!("cannot make a request: {error}")))
}

pub fn get(url: &str) -> Result<Response, Error> {
    send(request("GET", url, ())?)
}

/// A body from the host, such as the incoming request's, streams through. One that the guest makes is collected first.
pub fn send(request: Request) -> Result<Response, Error> {
    wire::response(outbound::send(lower(request)?, None)?)
}

/// Sends it while the guest goes on. `timeout` bounds the wait for the response's head.
pub fn start(request: Request, timeout: Option<Duration>) -> Result<Pending, Error> {
    outbound::start(lower(request)?, timeout.map(wire::millis)).map(Pending)
}

/// Dropping it cancels the request, and so does the end of the call.
pub struct Pending(outbound::Pending);

impl Pending {
    pub fn wait(self) -> Result<Response, Error> {
        wire::response(outbound::Pending::wait(self.0)?)
    }
}

fn lower(request: Request) -> Result<types::Request, Error> {
    match request.uri().scheme_str() {
        Some("http" | "https") => wire::send_request(request, &http::Uri::default()),
        _ => Err(Error::Other("an outbound URL begins with http:// or https://".into())),
    }
}
