//! The `events` export: one call for each event of a connection, on whichever instance is free.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hostler_core::realtime::{Event, Link, Listener, Origin};
use hostler_core::{Cause, Facts, Failure};
use http::Extensions;
use wasmtime::component::TypedFunc;

use super::bindings::exports::hostler::http::events as wire;
use super::{convert, wit};
use crate::call::Call;
use crate::guest::Site;
use crate::meter::metered;
use crate::pool::Exports;
use crate::{Guest, admission};

/// A refused request can be sent again and an event cannot, so it tries this often, this far apart, to get an instance.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(250);

pub type Export = TypedFunc<(wire::Event,), (Result<(), wit::Error>,)>;

/// What is handed over when the call really begins.
type Delivery = Option<(Facts, Arc<dyn Link>, Event)>;

impl Listener for Guest {
    fn name(&self) -> &str {
        &self.name
    }

    fn hear(
        self: Arc<Self>,
        origin: &Origin,
        link: Arc<dyn Link>,
        event: Event,
    ) -> BoxFuture<'static, Result<(), Failure>> {
        let site = Site { guest: self, settings: origin.settings.clone(), behind: 0, next: None };
        let call = Call::aside(site.into(), &origin.facts);
        let mut delivery = Some((origin.facts.clone(), link, event));
        Box::pin(async move {
            let mut tries = 1..TRIES;
            loop {
                let Err(failure) = attempt(&call, &mut delivery).await else { return Ok(()) };
                if failure.cause == Cause::Overloaded && delivery.is_some() && tries.next().is_some() {
                    Box::pin(tokio::time::sleep(PAUSE)).await;
                    continue;
                }
                // That is only the guest passing on the news that its client has left.
                if failure.cause != Cause::Closed {
                    call.report(&failure);
                }
                call.count(&failure);
                return Err(failure);
            }
        })
    }
}

async fn attempt(call: &Arc<Call>, delivery: &mut Delivery) -> Result<(), Failure> {
    let _seat = admission::admit(&call.site, &mut Extensions::new()).await?;
    metered(&call.site.guest, &call.exchange, pin!(invoke(call, delivery))).await
}

async fn invoke(call: &Arc<Call>, delivery: &mut Delivery) -> Result<(), Failure> {
    let guest = &call.site.guest;
    let mut instance = guest.checkout().await?;
    let (Exports::Value { events: Some(export), .. }, Some((facts, link, event))) =
        (&instance.exports, delivery.take())
    else {
        return Err(Cause::Crashed.into());
    };
    let (store, mut extensions) = (&mut instance.store, Extensions::new());
    extensions.insert(facts);
    store.data_mut().begin(call, extensions).handles.link = Some(link);
    let returned = export.call_async(&mut *store, (lower(event),)).await;
    let (outcome,) = returned.map_err(|trap| store.data().blame(&trap))?;
    guest.give_back(instance);
    outcome.map_err(convert::failure)
}

fn lower(event: Event) -> wire::Event {
    match event {
        Event::Open => wire::Event::Open,
        Event::Text(text) => wire::Event::Text(text),
        Event::Binary(data) => wire::Event::Binary(data),
        Event::Datagram(data) => wire::Event::Datagram(data),
        Event::StreamOpened { id, is_bidirectional } => {
            wire::Event::StreamOpened(wire::Opened { id, bidirectional: is_bidirectional })
        }
        Event::StreamData { id, data, is_last } => {
            wire::Event::StreamData(wire::Chunk { id, data, last: is_last })
        }
        Event::StreamReset { id, code } => wire::Event::StreamReset(wire::Reset { id, code }),
        Event::Close(ending) => wire::Event::Close(wire::Ending { code: ending.code, reason: ending.reason }),
    }
}
