//! The `mcp` export, and the `mcp-client` import.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hostler_core::mcp::{Audience, Change, Kind, Level, Provider, Question, Remark};
use hostler_core::trace::{Role, Span};
use hostler_core::{Cause, Facts, Failure};
use http::Extensions;
use wasmtime::component::TypedFunc;

use super::bindings::exports::hostler::http::mcp as wire;
use super::bindings::hostler::http::mcp_client as client;
use super::{Answer, answer, convert, wit};
use crate::call::Call;
use crate::guest::Site;
use crate::meter::metered;
use crate::pool::Exports;
use crate::state::State;
use crate::{Guest, admission};

const MAX_TEXT: usize = 64 * 1024;
const MAX_URI: usize = 2048;

pub type Export = TypedFunc<(wire::Question,), (Result<Option<String>, wit::Error>,)>;

impl Provider for Guest {
    fn answer(
        self: Arc<Self>,
        question: Question,
        mut extensions: Extensions,
    ) -> BoxFuture<'static, Result<Option<String>, Failure>> {
        let facts = Facts::of(&mut extensions);
        let mut span = Span::begin(facts, Role::Internal);
        span.iter_mut().for_each(|span| span.extend_name(&format!("mcp {}", self.name)));
        let call = Call::aside(
            Site { guest: self, settings: Default::default(), behind: 0, next: None }.into(),
            facts,
        );
        Box::pin(async move {
            let asking = async {
                let _seat = admission::admit(&call.site, &mut extensions).await?;
                metered(&call.site.guest, &call.exchange, pin!(invoke(&call, question, extensions))).await
            };
            asking.await.inspect_err(|failure| {
                call.report(failure);
                call.count(failure);
                span.iter_mut().for_each(Span::fail);
            })
        })
    }
}

async fn invoke(
    call: &Arc<Call>,
    question: Question,
    extensions: Extensions,
) -> Result<Option<String>, Failure> {
    let Question { kind, name, arguments, capabilities, answers, state } = question;
    let kind = match kind {
        Kind::Tool => wire::Kind::Tool,
        Kind::Resource => wire::Kind::Resource,
        Kind::Prompt => wire::Kind::Prompt,
        Kind::Completion => wire::Kind::Completion,
    };
    let guest = &call.site.guest;
    let mut instance = guest.checkout().await?;
    let (Exports::Value { answer: Some(export), .. }, store) = (&instance.exports, &mut instance.store)
    else {
        return Ok(None);
    };
    store.data_mut().begin(call, extensions);
    let returned = export
        .call_async(&mut *store, (wire::Question { kind, name, arguments, capabilities, answers, state },))
        .await;
    let (outcome,) = returned.map_err(|trap| store.data().blame(&trap))?;
    guest.give_back(instance);
    outcome.map_err(convert::failure)
}

impl State {
    async fn remark(&mut self, length: usize, remark: Remark) -> Answer<()> {
        let current = self.request()?;
        if length > MAX_TEXT {
            return Ok(Err(wit::Error::TooLarge));
        }
        let Some(audience) =
            current.extensions.get::<Audience>().filter(|audience| audience.wants(&remark)).cloned()
        else {
            return Ok(Ok(()));
        };
        current.call.exchange.advance();
        Ok(audience.remarks.send(remark).await.map_err(|_| wit::Error::Closed))
    }
}

impl client::Host for State {
    async fn progress(&mut self, done: f64, total: Option<f64>, message: Option<String>) -> Answer<()> {
        self.remark(message.as_ref().map_or(0, String::len), Remark::Progress { done, total, message }).await
    }

    async fn log(&mut self, level: client::Level, text: String) -> Answer<()> {
        use Level::*;
        let level = [Debug, Info, Notice, Warning, Error, Critical, Alert, Emergency][level as usize];
        self.remark(text.len(), Remark::Log(level, text)).await
    }

    fn changed(&mut self, change: client::Change) -> Answer<()> {
        let change = match change {
            client::Change::Tools => Change::Tools,
            client::Change::Prompts => Change::Prompts,
            client::Change::Resources => Change::Resources,
            client::Change::Resource(uri) if uri.len() > MAX_URI => return Ok(Err(wit::Error::TooLarge)),
            client::Change::Resource(uri) => Change::Resource(uri),
        };
        answer(self.app().announce.as_ref().map(|announce| announce(change)).ok_or(Cause::Denied.into()))
    }
}
