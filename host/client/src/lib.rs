//! The outbound twin of the server: a [`Handler`] that sends requests, and tower layers around it. As on the way in,
//! nothing fails; a request that gets no answer gets a response with a [`Failure`] behind it.
//!
//! ```no_run
//! use hostler_client::{Anywhere, Balancer, Breaker, Client, Options, Retry, Timeout};
//! use hostler_core::{Body, Failure, Period};
//!
//! # async fn run() -> Result<(), hostler_core::BoxError> {
//! let client = Client::new(Options::default(), Anywhere).handler();
//! let balancer = Balancer::new(Default::default(), client);
//! balancer.set_endpoints(["http://127.0.0.1:9001".parse()?, "http://127.0.0.1:9002".parse()?]);
//! let api = tower::ServiceBuilder::new()
//!     .layer(Timeout { after: Period::seconds(2) })
//!     .layer(Retry::default())
//!     .layer(Breaker::default())
//!     .service(balancer.handler());
//! let response = api.handle(http::Request::get("/items").body(Body::empty())?).await;
//! assert!(Failure::behind(&response).is_none());
//! # Ok(())
//! # }
//! ```
//!
//! [`Handler`]: hostler_core::Handler
//! [`Failure`]: hostler_core::Failure
#![forbid(unsafe_code)]

pub mod address;
mod balance;
mod circuit;
mod client;
mod dial;
mod http1;
mod layers;
mod origin;
mod pool;
pub mod proxy;
mod rule;

pub use balance::{Balance, BalanceOptions, Balancer, Endpoint};
pub use circuit::Trip;
pub use client::{Client, Options, Version};
pub use dial::{Anywhere, Guard, Ticket};
pub use layers::{Breaker, Concurrency, Cookies, Retry, Timeout};
pub use origin::Origin;
pub use rule::Rule;
