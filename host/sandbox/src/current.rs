//! The request that an instance is serving. It is dropped when the call ends, and every handle dies with it.

use std::sync::Arc;

use hostler_core::{Cause, Facts, Failure, Reply, Request, fields, path};
use http::Extensions;
use http::header::CONTENT_LENGTH;
use http_body::Body as _;
use tokio_util::task::AbortOnDropHandle;

use crate::call::Call;
use crate::value::Handles;
use crate::wasi::message::Loan;

pub struct Current {
    pub call: Arc<Call>,
    /// Guests never see these, so they are kept here and attached again at every `next`.
    pub extensions: Extensions,
    pub handles: Handles,
    pub loans: Vec<Loan>,
}

impl Current {
    pub fn new(call: &Arc<Call>, extensions: Extensions) -> Self {
        Self { call: call.clone(), extensions, handles: Handles::default(), loans: Vec::new() }
    }

    pub fn facts(&mut self) -> &mut Facts {
        Facts::of(&mut self.extensions)
    }

    /// Sends a middleware's request down the chain, held to the same rules as one from a client.
    pub fn forward(&self, mut request: Request) -> Result<Reply, Failure> {
        let site = &self.call.site;
        let next = site
            .next
            .clone()
            .ok_or(Cause::Crashed.because("it called the next handler, and is not used as a layer"))?;
        path::normalise_uri(request.uri_mut())?;
        fields::strip(request.headers_mut());
        // A middleware that swaps the body rarely thinks of the length that it copied.
        if let Some(length) = request.body().size_hint().exact()
            && let Some(declared) = request.headers_mut().get_mut(CONTENT_LENGTH)
        {
            *declared = length.into();
        }
        *request.extensions_mut() = self.extensions.clone();
        if !site.guest.code.is_concurrent {
            return Ok(next.handle(request));
        }
        // wasmtime cannot run one store's event loop inside another's, so the rest of the chain needs its own task.
        let task = AbortOnDropHandle::new(tokio::spawn(async move { next.handle(request).await }));
        Ok(Box::pin(async { task.await.unwrap_or_else(|_| Failure::from(Cause::Crashed).into_response()) }))
    }
}
