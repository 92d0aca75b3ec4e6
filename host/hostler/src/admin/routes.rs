//! The admin API's routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Extension, Path, Query, Request, State};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, patch, post, put};
use axum::{Json, Router};
use hostler_core::log::Entry;
use hostler_core::{Period, within};
use hostler_store::Token;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body::Body as _;
use serde::Deserialize;

use super::access::{Access, authorise};
use super::fleet::{caught_up, confirmed, nodes, spread};
use super::{Deploy, Refusal, data, status};
use crate::manifest::parts::MAX_COMPONENT;
use crate::tenants::{Account, DEFAULT};
use crate::{Bundle, Control, Origin, Problem, Report, TenantReport};

/// How long a request for new log entries waits. Each request checks the token again.
const LOG_WAIT: Period = Period::seconds(10);

pub type Api = State<Arc<Control>>;
pub type Who = Extension<Access>;
pub type Answer<T> = Result<Json<T>, Problem>;

pub fn router(control: Arc<Control>) -> Router {
    Router::new()
        .route("/v1/apps", get(async |control: Api, who: Who| Json(control.reports(&who.caller))))
        .route("/v1/apps/{name}", delete(remove))
        .route("/v1/apps/{name}/logs", get(logs))
        .route("/v1/apps/{name}/secrets", get(data::secrets))
        .route("/v1/apps/{name}/secrets/{secret}", put(data::set_secret).delete(data::remove_secret))
        .route("/v1/apps/{name}/data", get(data::back_up).put(data::restore))
        .route(
            "/v1/tenants",
            get(async |control: Api, who: Who| control.tenant_reports(&who.caller).await.map(Json)),
        )
        .route("/v1/tenants/{name}", patch(set_tenant).delete(remove_tenant))
        .layer(from_fn_with_state(control.clone(), confirmed))
        .route("/v1/apps/{name}/promote", post(promote))
        .route("/v1/apps/{name}/rollback", post(roll_back))
        .route("/v1/tokens", get(tokens))
        .route("/v1/tokens/{name}", post(create_token).delete(revoke_token))
        .layer(from_fn_with_state(control.clone(), caught_up))
        .route("/v1/blobs/missing", post(missing))
        .route("/v1/blobs/{digest}", put(upload))
        .route("/v1/deploys", post(deploy))
        .route("/v1/nodes", get(nodes))
        .route("/v1/status", get(status::figures))
        .route("/metrics", get(status::metrics))
        .layer(from_fn_with_state(control.clone(), authorise))
        .route("/v1/health", get(async || Json("ok")))
        .merge(status::page())
        .layer(map_response(as_refusal))
        .with_state(control)
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(Refusal { error: self.told() })).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the shape of ours.
async fn as_refusal(response: Response) -> Response {
    if response.status().is_success()
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), 64 * 1024).await.unwrap_or_default();
    let problem = Problem::new(format!("{status} {}", String::from_utf8_lossy(&text)).trim_end());
    problem.remedy("docs/admin-api.md lists the requests").status(status).into_response()
}

/// In a task of its own, so that a client that leaves cannot stop a change between storing and serving it. The change
/// still counts among the caller's requests.
pub async fn whole<T: Send + 'static>(
    who: Who,
    change: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Answer<T> {
    tokio::spawn(async move { (change.await, who).0 }).await.map_err(Problem::of)?.map(Json)
}

/// The operator's first request for a tenant makes it. A tenant's own token never does.
pub async fn account(control: &Control, who: &Who) -> Result<Arc<Account>, Problem> {
    match who.operator() {
        Ok(()) => Ok(control.tenant(who.caller.name().unwrap_or(DEFAULT)).await?.account),
        Err(_) => control.account(who.caller.name()),
    }
}

async fn missing(control: Api, who: Who, Json(digests): Json<Vec<String>>) -> Answer<Vec<String>> {
    Ok(Json(control.store.missing(who.caller.name().map(Into::into), digests).await?))
}

async fn upload(control: Api, who: Who, Path(claimed): Path<String>, request: Request) -> Answer<()> {
    let most = MAX_COMPONENT.as_u64();
    let memory = account(&control, &who)
        .await?
        .charge(request.body().size_hint().exact().unwrap_or(most).min(most))?;
    let content = axum::body::to_bytes(request.into_body(), most as usize).await;
    let content = content.map_err(|error| {
        Problem::new(format!("the upload broke off, or is over {MAX_COMPONENT}: {error}"))
    })?;
    whole(who.clone(), async move {
        let _memory = memory;
        match control.upload(&who.caller, content).await? {
            digest if digest == claimed => Ok(()),
            digest => Err(Problem::new(format!("the upload's SHA-256 is {digest}"))
                .remedy("send it again under that name")),
        }
    })
    .await
}

async fn deploy(control: Api, who: Who, Json(Deploy { files, canary }): Json<Deploy>) -> Answer<Report> {
    whole(who.clone(), async move {
        let bundle =
            Bundle::fetch(&control.store, &files, &who.caller, &*account(&control, &who).await?).await?;
        spread(&control, &who, control.deploy(&who.caller, &bundle, Origin::Deploy(canary)).await?).await
    })
    .await
}

async fn promote(control: Api, who: Who, Path(name): Path<String>) -> Answer<Report> {
    let id = control.find(&who.caller, &name)?;
    whole(who.clone(), async move { spread(&control, &who, control.promote(&id).await?).await }).await
}

async fn roll_back(control: Api, who: Who, Path(name): Path<String>) -> Answer<Report> {
    let id = control.find(&who.caller, &name)?;
    whole(who.clone(), async move { spread(&control, &who, control.roll_back(&id).await?).await }).await
}

#[derive(Deserialize)]
struct Removal {
    #[serde(default)]
    purge: bool,
}

async fn remove(
    control: Api,
    who: Who,
    Path(name): Path<String>,
    Query(Removal { purge }): Query<Removal>,
) -> Answer<()> {
    let id = if purge {
        control.find_keeper(&who.caller, &name).await?
    } else {
        control.find(&who.caller, &name)?
    };
    whole(who, async move { if purge { control.purge(&id).await } else { control.remove(&id).await } }).await
}

async fn set_tenant(
    control: Api,
    who: Who,
    Path(name): Path<String>,
    Json(changes): Json<BTreeMap<String, Option<toml::Value>>>,
) -> Answer<TenantReport> {
    who.operator()?;
    whole(who, async move { control.set_tenant(&name, changes).await }).await
}

async fn remove_tenant(control: Api, who: Who, Path(name): Path<String>) -> Answer<()> {
    who.operator()?;
    whole(who, async move { control.remove_tenant(&name).await }).await
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    after: u64,
    #[serde(default)]
    wait: bool,
}

async fn logs(
    control: Api,
    who: Who,
    Path(name): Path<String>,
    Query(cursor): Query<Cursor>,
) -> Answer<Vec<Entry>> {
    let log = control.log(&control.find(&who.caller, &name)?)?;
    if cursor.wait {
        within(LOG_WAIT, log.wait_past(cursor.after)).await;
    }
    Ok(Json(log.after(cursor.after)))
}

async fn tokens(control: Api, who: Who) -> Answer<Vec<Token>> {
    Ok(Json(control.store.tokens(who.local()?).await?))
}

async fn create_token(control: Api, who: Who, Path(name): Path<String>) -> Answer<String> {
    let tenant = who.local()?;
    account(&control, &who).await?;
    if name.len() > 64 || name.chars().any(char::is_control) {
        return Err(Problem::new("a token's name is up to 64 bytes of plain text"));
    }
    let secret = format!("hostler_{}", crate::random_secret()?);
    match control.store.add_token(tenant, name.clone(), &secret).await? {
        true => Ok(Json(secret)),
        false => Err(Problem::new(format!("a token is already named {name:?}"))
            .remedy("revoke it first")
            .status(StatusCode::CONFLICT)),
    }
}

async fn revoke_token(control: Api, who: Who, Path(name): Path<String>) -> Answer<()> {
    let unknown = Problem::new(format!("no token is named {name:?}"))
        .remedy("`hostler tokens list` shows them; a tenant's needs --tenant");
    control
        .store
        .revoke_token(who.local()?, name)
        .await?
        .then_some(Json(()))
        .ok_or(unknown.status(StatusCode::NOT_FOUND))
}
