//! The macros that make a function the component's export, and what they expand to.

pub use crate::bindings::hostler::http::types::{Request as WireRequest, Response as WireResponse};
use crate::{Error, Next, Outcome, Request, wire};

pub type Answer = Result<Option<WireResponse>, Error>;

macro_rules! world {
    ($module:ident, $world:literal, $path:literal, $export:literal) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                world: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                default_bindings_module: $path,
                with: {
                    "hostler:http/types@0.1.0": crate::bindings::hostler::http::types,
                    "hostler:http/context@0.1.0": crate::bindings::hostler::http::context,
                    "hostler:http/kv@0.1.0": crate::bindings::hostler::http::kv,
                    "hostler:http/mcp-client@0.1.0": crate::bindings::hostler::http::mcp_client,
                    "hostler:http/metrics@0.1.0": crate::bindings::hostler::http::metrics,
                    "hostler:http/outbound@0.1.0": crate::bindings::hostler::http::outbound,
                    "hostler:http/sql@0.1.0": crate::bindings::hostler::http::sql,
                    "hostler:http/realtime@0.1.0": crate::bindings::hostler::http::realtime,
                    "hostler:http/streaming@0.1.0": crate::bindings::hostler::http::streaming,
                },
            });
        }
    };
}
world!(service, "service", "hostler_sdk::export::service", "export_service");
world!(layer, "layer", "hostler_sdk::export::layer", "export_layer");
world!(listener, "listener", "hostler_sdk::export::listener", "export_listener");
#[cfg(feature = "mcp")]
world!(provider, "provider", "hostler_sdk::export::provider", "export_provider");

#[cfg(feature = "api")]
pub mod described {
    wit_bindgen::generate!({
        path: "wit",
        world: "described",
        pub_export_macro: true,
        export_macro_name: "export_described",
        default_bindings_module: "hostler_sdk::export::described",
    });
}

/// A function's own name, which a closure does not have.
#[cfg(feature = "api")]
pub(crate) fn name_of<F>() -> Option<&'static str> {
    std::any::type_name::<F>()
        .rsplit("::")
        .next()
        .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

pub fn handle<O: Outcome>(request: WireRequest, handler: impl FnOnce(Request) -> O) -> Answer {
    wire::send_response(handler(wire::request(request)?).into_result()?)
}

pub fn intercept<O: Outcome>(request: WireRequest, middleware: impl FnOnce(Request, Next) -> O) -> Answer {
    handle(request, |request| {
        let next = Next::host(request.uri().clone());
        middleware(request, next)
    })
}

pub fn heard(outcome: Result<(), impl Into<crate::BoxError>>) -> Result<(), Error> {
    outcome.map_err(crate::error::unwrap)
}

/// Exports `fn(socket::Event) -> Result<(), E>`, which gets the events of the connections that the component accepts.
#[macro_export]
macro_rules! events {
    ($listener:expr) => {
        const _: () = {
            struct Export;
            impl $crate::export::listener::exports::hostler::http::events::Guest for Export {
                fn on(event: $crate::socket::Event) -> Result<(), $crate::Error> {
                    $crate::export::heard($listener(event))
                }
            }
            #[cfg(target_arch = "wasm32")]
    $crate::export::listener::export_listener!(Export with_types_in $crate::export::listener);
            let _ = <Export as $crate::export::listener::exports::hostler::http::events::Guest>::on;
        };
    };
}

/// Exports `fn(Request) -> impl Outcome` as the component's handler.
#[macro_export]
macro_rules! handler {
    ($handler:expr) => {
        const _: () = {
            struct Export;
            impl $crate::export::service::exports::hostler::http::handler::Guest for Export {
                fn handle(request: $crate::export::WireRequest) -> $crate::export::Answer {
                    $crate::export::handle(request, $handler)
                }
            }
            #[cfg(target_arch = "wasm32")]
    $crate::export::service::export_service!(Export with_types_in $crate::export::service);
            // Natively nothing is exported, and the function would count as dead code.
            let _ = <Export as $crate::export::service::exports::hostler::http::handler::Guest>::handle;
        };
    };
}

/// Exports `fn(Request, Next) -> impl Outcome` as the component's middleware.
#[macro_export]
macro_rules! middleware {
    ($middleware:expr) => {
        const _: () = {
            struct Export;
            impl $crate::export::layer::exports::hostler::http::middleware::Guest for Export {
                fn call(request: $crate::export::WireRequest) -> $crate::export::Answer {
                    $crate::export::intercept(request, $middleware)
                }
            }
            #[cfg(target_arch = "wasm32")]
    $crate::export::layer::export_layer!(Export with_types_in $crate::export::layer);
            let _ = <Export as $crate::export::layer::exports::hostler::http::middleware::Guest>::call;
        };
    };
}

/// Exports a tower service, such as an axum `Router`, as the component's handler. It takes a function that makes the
/// service, and calls it once for each instance.
#[macro_export]
macro_rules! service {
    ($make:expr) => {
        $crate::handler!(|request| {
            type Call = Box<dyn Fn($crate::Request) -> Result<$crate::Response, $crate::Error>>;
            ::std::thread_local!(static CALL: Call = {
                let service = $make();
                Box::new(move |request| $crate::call(service.clone(), request))
            });
            CALL.with(|call| call(request))
        });
    };
}
