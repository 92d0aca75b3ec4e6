//! The `outbound` interface: requests to the outside, by value.

use hostler_core::{Cause, Failure, Period, Response};
use tokio_util::task::AbortOnDropHandle;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::bindings::hostler::http::outbound::{self, Pending};
use super::{Answer, answer, convert, wit};
use crate::outbound::Outbound;
use crate::state::State;

const MAX_PENDING: usize = 64;

pub type Task = AbortOnDropHandle<Result<Response, Failure>>;

impl State {
    fn sending(
        &mut self,
        request: wit::Request,
        timeout_ms: Option<u32>,
    ) -> Result<impl Future<Output = Result<Response, Failure>> + use<>> {
        let request = convert::request(request, self);
        let current = self.request()?;
        let (outbound, facts) = (Outbound::of(&current.call.site.guest), current.facts().clone());
        Ok(async move { outbound.send(request?, facts, timeout_ms.map(Period::millis)).await })
    }

    fn received(&mut self, outcome: Result<Response, Failure>) -> Answer<wit::Response> {
        match outcome {
            Ok(response) => convert::wit_reply(response, self).map(Ok),
            Err(failure) => answer(Err(failure)),
        }
    }

    fn take_pending(&mut self, handle: &Resource<Pending>) -> Option<Task> {
        let pending = &mut self.current.as_mut()?.handles.pending;
        Some(pending.swap_remove(pending.iter().position(|(number, _)| *number == handle.rep())?).1)
    }
}

async fn join(task: Option<Task>) -> Result<Response, Failure> {
    task.ok_or(Cause::Closed)?.await.unwrap_or(Err(Cause::Crashed.into()))
}

impl outbound::Host for State {
    async fn send(&mut self, request: wit::Request, timeout_ms: Option<u32>) -> Answer<wit::Response> {
        let sending = self.sending(request, timeout_ms)?;
        // wasmtime cannot run an outbound layer's event loop inside this store's.
        let outcome = match self.request()?.call.site.guest.code.is_concurrent {
            true => join(Some(AbortOnDropHandle::new(tokio::spawn(sending)))).await,
            false => sending.await,
        };
        self.received(outcome)
    }

    fn start(&mut self, request: wit::Request, timeout_ms: Option<u32>) -> Answer<Resource<Pending>> {
        let (sending, handle) = (self.sending(request, timeout_ms)?, self.new_handle()?);
        let pending = &mut self.request()?.handles.pending;
        if pending.len() >= MAX_PENDING {
            return Ok(Err(wit::Error::Unavailable));
        }
        pending.push((handle, AbortOnDropHandle::new(tokio::spawn(sending))));
        Ok(Ok(Resource::new_own(handle)))
    }
}

impl outbound::HostPending for State {
    async fn wait(&mut self, handle: Resource<Pending>) -> Answer<wit::Response> {
        let outcome = join(self.take_pending(&handle)).await;
        self.received(outcome)
    }

    fn drop(&mut self, handle: Resource<Pending>) -> Result<()> {
        self.take_pending(&handle);
        Ok(())
    }
}
