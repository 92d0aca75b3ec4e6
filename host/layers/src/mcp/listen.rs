//! Streams that tell a client what has changed. They hold no version, so they outlast deploys.

use std::sync::Arc;

use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use hostler_core::Response;
use hostler_core::mcp::Change;
use http::request::Parts;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::board::{Board, Slot};
use super::rpc::{self, Error, Fields};
use super::session::Session;
use super::{Asked, Endpoint, facts};
use crate::api::openapi::sparse;

/// Of the URIs that one client watches, with 32 more for each.
const MAX_WATCHED: usize = 32 * 1024;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    tools_list_changed: Option<bool>,
    prompts_list_changed: Option<bool>,
    resources_list_changed: Option<bool>,
    resource_subscriptions: Arc<[String]>,
}

pub fn check_watched<'a>(uris: impl Iterator<Item = &'a String>) -> Result<(), Error> {
    let fits = uris.map(|uri| uri.len() + 32).sum::<usize>() <= MAX_WATCHED;
    fits.then_some(()).ok_or_else(|| Error::params("a client may watch 32 KiB of URIs"))
}

impl Filter {
    /// Without a `change`, all that it wants to hear of.
    fn notifications(&self, change: Option<&Change>, meta: &Value) -> Vec<String> {
        let lists = [
            (Change::Tools, self.tools_list_changed, "tools/list_changed"),
            (Change::Prompts, self.prompts_list_changed, "prompts/list_changed"),
            (Change::Resources, self.resources_list_changed, "resources/list_changed"),
        ];
        let lists = lists
            .into_iter()
            .filter(|(own, wanted, _)| *wanted == Some(true) && change.is_none_or(|change| change == own));
        let is_changed = |uri: &&String| {
            change.is_none_or(|change| matches!(change, Change::Resource(own) if own == *uri))
        };
        let updates =
            self.resource_subscriptions.iter().filter(is_changed).map(|uri| ("resources/updated", Some(uri)));
        let all = lists.map(|(.., method)| (method, None)).chain(updates);
        all.map(|(method, uri)| rpc::notification(method, json!({ "_meta": meta, "uri": uri }))).collect()
    }
}

fn changes<F: Fn() -> Filter>(
    board: &Board,
    filter: F,
    meta: Value,
    end: BoxFuture<'static, ()>,
) -> impl Stream<Item = String> + use<F> {
    let heard = stream::unfold(board.changes(), async |mut changes| match changes.recv().await {
        Err(RecvError::Closed) => None,
        change => Some((change.ok(), changes)),
    });
    heard.flat_map(move |change| stream::iter(filter().notifications(change.as_ref(), &meta))).take_until(end)
}

impl Endpoint {
    pub(super) fn listen(&self, asked: Asked) -> Result<Response, Error> {
        let filter = asked.params.notifications.clone();
        check_watched(filter.resource_subscriptions.iter())?;
        let end = (self.admit)(&facts(&asked.head).exchange)?;
        let meta = json!({ "io.modelcontextprotocol/subscriptionId": asked.id });
        let first = rpc::notification(
            "subscriptions/acknowledged",
            json!({ "_meta": meta, "notifications": sparse(json!(filter)) }),
        );
        let last = self.result(&asked, Fields::default().with("_meta", &meta), false);
        Ok(rpc::stream(
            stream::iter([first])
                .chain(changes(&self.board, move || filter.clone(), meta, end))
                .chain(stream::iter([last])),
        ))
    }

    /// A session has one such stream, so a new one ends the last.
    pub(super) fn listen_in_session(&self, head: &Parts, session: Session) -> Result<Response, Error> {
        let (end, board, waiter) = (
            (self.admit)(&facts(head).exchange)?,
            self.board.clone(),
            self.board.wait(session, Slot::Stream),
        );
        let end = future::select(end, waiter.delivered().boxed()).map(drop);
        let filter = move || Filter {
            tools_list_changed: Some(true),
            prompts_list_changed: Some(true),
            resources_list_changed: Some(true),
            resource_subscriptions: board.state(session).watched,
        };
        Ok(rpc::stream(changes(&self.board, filter, Value::Null, end.boxed())))
    }
}
