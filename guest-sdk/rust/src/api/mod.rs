//! A JSON API whose description comes from its functions' types.
//!
//! ```
//! use hostler_sdk::api::{Api, Json, Path};
//! # use {schemars::JsonSchema, serde::{Deserialize, Serialize}};
//!
//! #[derive(Serialize, Deserialize, JsonSchema)]
//! struct Horse { id: u8 }
//!
//! fn get_horse(Path(horse): Path<Horse>) -> Option<Json<Horse>> {
//!     (horse.id < 10).then_some(Json(horse))
//! }
//!
//! fn api() -> Api {
//!     Api::default().get("/horses/{id}", "Find a horse", get_horse)
//! }
//! hostler_sdk::api!(api);
//!
//! let status = |path| api().handle(http::Request::get(path).body(().into()).unwrap()).unwrap().status();
//! assert_eq!(["/horses/7", "/horses/70", "/horses/700"].map(status), [200, 404, 422]);
//! ```

mod input;
mod output;

use std::collections::BTreeMap;

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub use self::input::{Input, Path, Query};
pub use self::output::{Created, NoContent, Output};
use crate::{Error, Request, Response};

/// A body in JSON, as an argument or as a 200.
pub struct Json<T>(pub T);

/// A refusal with problem details (RFC 9457). Return one as the error of a `Result`.
#[derive(Debug)]
pub struct Problem(pub StatusCode, pub String);

type Describe = fn(&mut Value, &mut SchemaGenerator);

struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    name: Option<&'static str>,
    tag: Option<&'static str>,
    describe: Describe,
    call: Box<dyn Fn(Request) -> Result<Response, Error>>,
}

/// Paths are written as a manifest's are, and whole, with any group's prefix. An operation is named after its function.
#[derive(Default)]
pub struct Api {
    routes: Vec<Route>,
    paths: matchit::Router<&'static str>,
    tag: Option<&'static str>,
}

/// The path's parameters, as a query would have them.
#[derive(Clone)]
struct Params(String);

/// A function of up to four [`Input`]s that returns an [`Output`].
pub trait Handler<Arguments>: 'static {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator);
    fn call(&self, request: Request) -> Result<Response, Error>;
}

macro_rules! handler {
    ($($input:ident),*) => {
        impl<F: Fn($($input),*) -> O + 'static, O: Output, $($input: Input),*> Handler<($($input,)*)> for F {
            fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
                $($input::describe(operation, schemas);)*
                O::describe(&mut operation["responses"], schemas);
            }

            fn call(&self, mut _request: Request) -> Result<Response, Error> {
                self($(match $input::take(&mut _request)? {
                    Ok(input) => input,
                    Err(problem) => return Ok(problem.into()),
                }),*)
                .into_response()
            }
        }
    };
}
handler!();
handler!(A);
handler!(A, B);
handler!(A, B, C);
handler!(A, B, C, D);

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<A>(self, path: &'static str, summary: &'static str, handler: impl Handler<A>) -> Self {
            self.route(Method::$method, path, summary, handler)
        }
    )*};
}

impl Api {
    methods!(get GET, post POST, put PUT, patch PATCH, delete DELETE);

    /// Groups the routes that follow, in the docs.
    pub fn tag(self, tag: &'static str) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// It panics on a path that is malformed or clashes with another, which fails the deploy.
    pub fn route<A, H: Handler<A>>(
        mut self,
        method: Method,
        path: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self {
        if !self.routes.iter().any(|route| route.path == path) {
            self.paths.insert(path, path).unwrap_or_else(|error| panic!("{path}: {error}"));
        }
        let (name, call) = (crate::export::name_of::<H>(), Box::new(move |request| handler.call(request)));
        self.routes.push(Route { method, path, summary, name, tag: self.tag, describe: H::describe, call });
        self
    }

    pub fn handle(&self, mut request: Request) -> Result<Response, Error> {
        let Ok(found) = self.paths.at(request.uri().path()) else { return Ok(Problem::not_found().into()) };
        let (path, pairs) = (*found.value, found.params.iter());
        let params =
            BTreeMap::from_iter(pairs.map(|(name, value)| {
                (name, percent_encoding::percent_decode_str(value).decode_utf8_lossy())
            }));
        let params = Params(serde_html_form::to_string(params).map_err(crate::error::unwrap)?);
        let routes = || self.routes.iter().filter(|route| route.path == path);
        let method = if request.method() == Method::HEAD { Method::GET } else { request.method().clone() };
        request.extensions_mut().insert(params);
        if let Some(route) = routes().find(|route| route.method == method) {
            return (route.call)(request);
        }
        let allowed = Vec::from_iter(routes().map(|route| route.method.as_str())).join(", ");
        let mut response =
            Response::from(Problem(StatusCode::METHOD_NOT_ALLOWED, format!("it takes {allowed}")));
        response.headers_mut().extend(allowed.parse().ok().map(|allowed| (ALLOW, allowed)));
        Ok(response)
    }

    /// What the host is told, in JSON.
    pub fn describe(&self) -> String {
        let mut schemas = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into())
            .into_generator();
        let operations = Vec::from_iter(self.routes.iter().map(|Route { method, path, summary, name, tag, describe, .. }| {
            let mut operation = json!({ "method": method.as_str(), "path": path, "summary": summary, "name": name, "tags": tag.map(|tag| [tag]) });
            describe(&mut operation, &mut schemas);
            operation
        }));
        json!({ "operations": operations, "schemas": schemas.take_definitions(true) }).to_string()
    }
}

impl Problem {
    const TYPE: &str = "application/problem+json";

    fn not_found() -> Self {
        Self(StatusCode::NOT_FOUND, "there is no such thing".into())
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}

impl std::error::Error for Problem {}

impl From<Problem> for Response {
    fn from(Problem(status, detail): Problem) -> Self {
        let body = json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
        let mut response = Self::new(body.to_string().into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(Problem::TYPE));
        response
    }
}

/// Exports an [`Api`](crate::api::Api) as the component's handler and its description. It takes a function that makes one.
#[macro_export]
macro_rules! api {
    ($make:expr) => {
        const _: () = {
    ::std::thread_local!(static API: $crate::api::Api = $make());
            $crate::handler!(|request| API.with(|api| api.handle(request)));
            struct Export;
            impl $crate::export::described::exports::hostler::http::description::Guest for Export {
                fn describe() -> String {
                    API.with($crate::api::Api::describe)
                }
            }
            #[cfg(target_arch = "wasm32")]
    $crate::export::described::export_described!(Export with_types_in $crate::export::described);
            let _ =
                <Export as $crate::export::described::exports::hostler::http::description::Guest>::describe;
        };
    };
}
