//! A guest's request to the outside, whatever its contract.

use std::sync::Arc;

use hostler_core::log::{Kind, Log};
use hostler_core::{Cause, Facts, Failure, Handler, Period, Request, Response, within};

use crate::Guest;

/// What sends a guest's requests. It does not hold the guest, so an instance can keep one.
#[derive(Clone)]
pub struct Outbound {
    handler: Option<Handler>,
    log: Arc<Log>,
    component: Arc<str>,
}

impl Outbound {
    pub fn of(guest: &Guest) -> Self {
        Self { handler: guest.outbound.clone(), log: guest.app.log.clone(), component: guest.name.clone() }
    }

    /// The log gets the cause of a failure too, since most of the errors that a guest can be given have no text.
    pub async fn send(
        self,
        mut request: Request,
        facts: Facts,
        limit: Option<Period>,
    ) -> Result<Response, Failure> {
        let exchange = facts.exchange.clone();
        request.extensions_mut().insert(facts);
        let reply = match &self.handler {
            Some(handler) => handler.handle(request),
            None => Cause::Prohibited.because("the component has no `outbound` list").into(),
        };
        let mut response = match limit {
            Some(limit) => within(limit, reply).await.ok_or(Cause::Timeout)?,
            None => reply.await,
        };
        let Some(failure) = response.extensions_mut().remove::<Failure>() else { return Ok(response) };
        self.log.record(
            Kind::Note,
            &self.component,
            Some(&exchange),
            &format!("an outbound request failed: {failure}"),
        );
        Err(failure)
    }
}
