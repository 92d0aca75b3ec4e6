//! The embedding program's own services and layers, under the names that manifests use for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hostler_core::{BoxError, Handler, Request};
use tower::{Layer, Service};

pub(crate) type Wrap = Arc<dyn Fn(Handler) -> Handler + Send + Sync>;

#[derive(Clone, Default)]
pub struct Natives {
    pub(crate) services: BTreeMap<String, Handler>,
    pub(crate) layers: BTreeMap<String, Wrap>,
}

impl Natives {
    /// For routes with `service = "name"`. An axum `Router` is such a service.
    pub fn service<S, B>(mut self, name: &str, service: S) -> Self
    where
        S: Service<Request, Response = http::Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.services.insert(name.into(), Handler::from_service(service));
        self
    }

    /// For `{ use = "name" }` in any list of layers. It is applied once for each route or app that it covers.
    pub fn layer<L, B>(mut self, name: &str, layer: L) -> Self
    where
        L: Layer<Handler, Service: Clone + Send + Sync + 'static> + Send + Sync + 'static,
        L::Service: Service<Request, Response = http::Response<B>, Error: Into<BoxError>, Future: Send>,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.layers.insert(name.into(), Arc::new(move |inner| Handler::from_service(layer.layer(inner))));
        self
    }
}
