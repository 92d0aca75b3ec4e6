//! A question for a guest or a route, and the remarks and counter-questions that come before its answer.
//!
//! A guest that needs input returns, and is asked again with the answers, so no instance waits for a person. In the
//! stateless revision the client does the asking again; in a session the host does.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use hostler_core::log::Kind as LogKind;
use hostler_core::mcp::{Audience, Kind, Question, Remark};
use hostler_core::{Cause, Failure, Period, Response, within};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::board::Slot;
use super::menu::Tool;
use super::rpc::{self, Error, Fields, Raw};
use super::session::Session;
use super::{Asked, Endpoint, MAX_MESSAGE, facts};
use crate::api::Fault;
use crate::auth::now;

/// How far a guest's remarks may be ahead of its client.
const REMARKS: usize = 16;
/// How long a person has to answer.
const PATIENCE: Period = Period::seconds(900);
const MAX_ROUNDS: usize = 32;

pub fn tool_error(text: &str) -> Fields {
    Fields::default().with("content", &json!([{ "type": "text", "text": text }])).with("isError", &true)
}

fn object(raw: Option<&Raw>, what: &str) -> Result<Option<String>, Error> {
    let check = |raw: &Raw| {
        raw.get()
            .starts_with('{')
            .then(|| raw.get().into())
            .ok_or(Error::params(format!("`{what}` is not an object")))
    };
    raw.map(check).transpose()
}

/// The messages of one call. `None` for its outcome means that it was cancelled.
struct Messages {
    work: Option<BoxFuture<'static, Option<Result<String, Error>>>>,
    outcome: Option<Result<String, Error>>,
    remarks: mpsc::Receiver<Remark>,
    token: Option<Value>,
}

impl Messages {
    /// The next remark, or `None` when only the outcome is left.
    async fn remark(&mut self) -> Option<String> {
        let remark = poll_fn(|cx| {
            if let Some(Poll::Ready(outcome)) = self.work.as_mut().map(|work| work.poll_unpin(cx)) {
                (self.work, self.outcome) = (None, outcome);
                self.remarks.close();
            }
            self.remarks.poll_recv(cx)
        });
        Some(match remark.await? {
            Remark::Progress { done, total, message } => rpc::notification(
                "progress",
                json!({ "progressToken": self.token, "progress": done, "total": total, "message": message }),
            ),
            Remark::Log(level, text) => rpc::notification("message", json!({ "level": level, "data": text })),
            Remark::Request(message) => message,
        })
    }
}

impl Endpoint {
    /// Plain JSON, unless something comes before the result. Dropping the response stops the work.
    pub(super) async fn call(self: Arc<Self>, kind: Kind, mut asked: Asked) -> Result<Response, Error> {
        let ((sender, remarks), token, id) =
            (mpsc::channel(REMARKS), asked.params.meta.progress.take(), asked.id.clone());
        asked.head.extensions.insert(Audience {
            remarks: sender.clone(),
            wants_progress: token.is_some(),
            level: asked.level,
        });
        let work = async move {
            let cancelled = async {
                self.board.wait(asked.session?, Slot::Cancel(asked.id.to_string())).delivered().await.ok()
            };
            tokio::select! {
                biased;
                outcome = self.converse(kind, &asked, &sender) => Some(outcome),
                Some(_) = cancelled => None,
            }
        };
        let mut messages = Messages { work: Some(work.boxed()), outcome: None, remarks, token };
        let first = messages.remark().await;
        if let Some(outcome) = messages.outcome.take_if(|_| first.is_none()) {
            return outcome.map(rpc::reply);
        }
        let rest = stream::unfold((messages, id), async |(mut messages, id)| {
            let next = match messages.remark().await {
                Some(remark) => remark,
                None => messages.outcome.take()?.unwrap_or_else(|error| error.text(Some(&id))),
            };
            Some((next, (messages, id)))
        });
        Ok(rpc::stream(stream::iter(first).chain(rest)))
    }

    fn question(&self, kind: Kind, Asked { params, capabilities, .. }: &Asked) -> Result<Question, Error> {
        let (name, arguments) = match kind {
            Kind::Tool | Kind::Prompt => {
                (params.name.as_ref(), object(params.arguments.as_ref(), "arguments")?)
            }
            Kind::Resource => (params.uri.as_ref(), None),
            Kind::Completion => {
                let fields =
                    Fields::default().with("argument", &params.argument).with("context", &params.context);
                (params.reference.as_ref().map(|reference| &reference.name), Some(fields.text()))
            }
        };
        Ok(Question {
            kind,
            name: name.ok_or(Error::params("it does not name what it asks for"))?.clone(),
            arguments: arguments.unwrap_or("{}".into()),
            capabilities: capabilities.clone(),
            answers: object(params.input_responses.as_ref(), "inputResponses")?,
            state: None,
        })
    }

    async fn converse(
        &self,
        kind: Kind,
        asked: &Asked,
        remarks: &mpsc::Sender<Remark>,
    ) -> Result<String, Error> {
        let mut question = self.question(kind, asked)?;
        // A state is good only for the call that it came from.
        let digest = || {
            hostler_core::disk::digest(
                format!("{kind:?} {:?}", asked.params.name.as_ref().or(asked.params.uri.as_ref())).as_bytes(),
            )
        };
        let seal = || self.seal(&asked.head, &digest());
        if let Some(state) = &asked.params.request_state {
            question.state = Some(
                seal()?
                    .open(state.as_bytes())
                    .ok_or(Error::params("`requestState` is not valid, or has expired"))?
                    .0,
            );
        }
        for _ in 0..MAX_ROUNDS {
            let mut result = self.ask(question.clone(), asked).await?;
            let (requests, state) = (
                result.get::<BTreeMap<String, Fields>>("inputRequests"),
                result.get::<String>("requestState"),
            );
            if requests.is_none() && state.is_none() {
                return Ok(self.result(asked, result, kind == Kind::Resource));
            }
            let requests = requests.unwrap_or_default();
            check_capabilities(&requests, asked)?;
            let Some(session) = asked.session else {
                if let Some(state) = state {
                    result = result.with(
                        "requestState",
                        &seal()?.close(&state, now() / 1000 + PATIENCE.get().as_secs()),
                    );
                }
                return Ok(self.result(asked, result.with("resultType", &"input_required"), false));
            };
            (question.answers, question.state) =
                (Some(self.ask_client(session, requests, remarks).await?), state);
        }
        Err(Error::internal(format!("it asked for input over {MAX_ROUNDS} times")))
    }

    async fn ask_client(
        &self,
        session: Session,
        requests: BTreeMap<String, Fields>,
        remarks: &mpsc::Sender<Remark>,
    ) -> Result<String, Error> {
        let mut answers = Fields::default();
        for (key, request) in requests {
            let id = json!(format!("{:016x}", fastrand::u64(..)));
            let waiter = self.board.wait(session, Slot::Answer(id.to_string()));
            _ = remarks.send(Remark::Request(request.with("jsonrpc", &"2.0").with("id", &id).text())).await;
            let answer = within(PATIENCE, waiter.delivered()).await.and_then(Result::ok).flatten();
            answers.0.insert(key, answer.ok_or(Error::internal("the client gave no answer"))?);
        }
        Ok(answers.text())
    }

    async fn ask(&self, question: Question, asked: &Asked) -> Result<Fields, Error> {
        let (kind, name) = (question.kind, &question.name);
        let guests = match self.menu.tool(name).filter(|_| kind == Kind::Tool) {
            Some(Tool::Route(route)) => {
                return Ok(route.call(&question.arguments, &asked.head, &self.setting.memory).await);
            }
            Some(Tool::Guest { guest, checker, .. }) => match checker
                .check(question.arguments.clone().into())
                .await
            {
                Ok(()) => vec![guest],
                Err(Fault::Invalid(errors)) => {
                    let lines = String::from_iter(errors.iter().map(|(at, why)| format!("\n#{at}: {why}")));
                    return Ok(tool_error(&format!("The arguments do not fit the tool's schema:{lines}")));
                }
                Err(Fault::NotJson(why)) => return Err(Error::params(why)),
                Err(Fault::Failed(failure)) => return Err(failure.into()),
            },
            None if kind == Kind::Tool => Vec::new(),
            None => self.menu.guests(kind, name),
        };
        if kind == Kind::Prompt {
            let given: Fields = serde_json::from_str(&question.arguments).unwrap_or_default();
            if let Some(missing) =
                self.menu.needed_arguments(name).iter().find(|needed| !given.0.contains_key(*needed))
            {
                return Err(Error::params(format!("the argument {missing:?} is required")));
            }
        }
        for guest in guests {
            match guest.clone().answer(question.clone(), asked.head.extensions.clone()).await {
                Ok(None) => {}
                Ok(Some(json)) => return self.parse(&json, asked),
                Err(failure) => return refusal(kind, failure, asked),
            }
        }
        match (kind, asked.session) {
            (Kind::Completion, _) => Ok(Fields::default().with("completion", &json!({ "values": [] }))),
            (Kind::Resource, session) => {
                let error = Error::new(
                    StatusCode::OK,
                    if session.is_some() { -32002 } else { -32602 },
                    "there is no such resource",
                );
                Err(error.data(json!({ "uri": name })))
            }
            _ => Err(Error::params(format!("nothing is named {name:?}"))),
        }
    }

    fn parse(&self, json: &str, asked: &Asked) -> Result<Fields, Error> {
        (json.len() <= MAX_MESSAGE).then(|| serde_json::from_str(json).ok()).flatten().ok_or_else(|| {
            let why = "a guest's result is not a JSON object of up to 8 MiB";
            self.setting.log.record(LogKind::Fault, "mcp", Some(&facts(&asked.head).exchange), why);
            Error::internal(why)
        })
    }
}

/// A model can act on a tool's refusal, so that is a result. The cause of a fault is only for the log.
fn refusal(kind: Kind, failure: Failure, asked: &Asked) -> Result<Fields, Error> {
    match (failure.cause.status(), kind) {
        (status, Kind::Tool) if status.is_client_error() => Ok(tool_error(&failure.to_string())),
        (status, _) if status.is_client_error() => Err(Error::params(failure)),
        _ if failure.cause == Cause::Overloaded => Err(failure.into()),
        (status, _) => Err(Error::internal(format!(
            "{status}; the log has the cause under {}",
            facts(&asked.head).exchange.id()
        ))),
    }
}

fn check_capabilities(requests: &BTreeMap<String, Fields>, asked: &Asked) -> Result<(), Error> {
    let declared: Fields = serde_json::from_str(&asked.capabilities).unwrap_or_default();
    let needed = requests
        .values()
        .filter_map(|request| Some(request.get::<&str>("method")?.split('/').next()?.to_owned()));
    let missing =
        Value::from_iter(needed.filter(|name| !declared.0.contains_key(name)).map(|name| (name, json!({}))));
    if missing == json!({}) {
        return Ok(());
    }
    let status = if asked.session.is_some() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    Err(Error::new(status, -32021, "the client lacks a capability that this needs")
        .data(json!({ "requiredCapabilities": missing })))
}
