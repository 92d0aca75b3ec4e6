//! Hostler handlers and middleware as plain functions on the [`http`] crate's types.
//!
//! ```
//! use hostler_sdk::{Next, Request, Response};
//!
//! fn hello(_: Request) -> Response {
//!     Response::new("Hello!\n".into())
//! }
//! hostler_sdk::handler!(hello);
//!
//! fn stamp(request: Request, next: Next) -> Response {
//!     let mut response = next.run(request);
//!     response.headers_mut().insert("x-stamp", 1.into());
//!     response
//! }
//! hostler_sdk::middleware!(stamp);
//!
//! // They are ordinary functions, so a test needs no wasm.
//! let response = stamp(Request::default(), Next::from_fn(hello));
//! assert_eq!(response.headers()["x-stamp"], "1");
//! assert_eq!(response.into_body().text().unwrap(), "Hello!\n");
//! ```
//!
//! Build a `cdylib` for the `wasm32-wasip2` target.

/// Makes each type convert into one case of a variant.
macro_rules! into_cases {
    ($variant:ty: $($source:ty => $case:ident),*) => {$(
        impl From<$source> for $variant {
            fn from(content: $source) -> Self {
                Self::$case(content.into())
            }
        }
    )*};
}

#[cfg(feature = "api")]
pub mod api;
mod body;
pub mod context;
mod error;
#[doc(hidden)]
pub mod export;
pub mod extract;
pub mod kv;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod metrics;
#[cfg(feature = "forms")]
pub mod multipart;
mod next;
pub mod outbound;
mod recent;
#[cfg(all(feature = "allocator", target_arch = "wasm32", not(target_feature = "atomics")))]
mod recycle;
pub mod reply;
mod service;
pub mod socket;
pub mod sql;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod wire;
mod writer;

pub use body::Body;
pub use error::{BoxError, Error, Outcome};
pub use http;
pub use next::Next;
#[cfg(any(feature = "api", feature = "mcp"))]
pub use schemars;
pub use service::call;
pub use writer::{ServerEvent, Writer};

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// The generated bindings, for what the SDK does not wrap.
pub mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "imports" });
}
