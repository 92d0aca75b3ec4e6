//! The admin API's routes, and who may call them.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Extension, Path, Query, Request, State};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use bytes::Bytes;
use hostler_core::log::Entry;
use hostler_core::{Facts, Period, disk, within};
use hostler_store::Token;
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use serde::Deserialize;

use super::{Deploy, Refusal};
use crate::{Bundle, Control, Origin, Problem, Report};

/// How long a request for new log entries waits. Each request checks the token again.
const LOG_WAIT: Period = Period::seconds(10);

type Api = State<Arc<Control>>;
type Answer<T> = Result<Json<T>, Problem>;

pub fn router(control: Arc<Control>) -> Router {
    Router::new()
        .route("/v1/blobs/missing", post(missing))
        // The transport bounds it.
        .route("/v1/blobs/{digest}", put(upload).layer(DefaultBodyLimit::disable()))
        .route("/v1/deploys", post(deploy))
        .route("/v1/apps", get(async |control: Api| Json(control.reports())))
        .route(
            "/v1/apps/{name}",
            delete(async |control: Api, Path(name): Path<String>| {
                whole(async move { control.remove(&name).await }).await
            }),
        )
        .route(
            "/v1/apps/{name}/promote",
            post(async |control: Api, Path(name): Path<String>| {
                whole(async move { control.promote(&name).await }).await
            }),
        )
        .route(
            "/v1/apps/{name}/rollback",
            post(async |control: Api, Path(name): Path<String>| {
                whole(async move { control.roll_back(&name).await }).await
            }),
        )
        .route("/v1/apps/{name}/logs", get(logs))
        .route("/v1/tokens", get(tokens))
        .route("/v1/tokens/{name}", post(create_token).delete(revoke_token))
        .layer(map_response(as_refusal))
        .layer(from_fn_with_state(control.clone(), authorise))
        .with_state(control)
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(Refusal { error: self.to_string() })).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the shape of ours.
async fn as_refusal(response: Response) -> Response {
    if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), 64 * 1024).await.unwrap_or_default();
    let problem = Problem::new(format!("{status} {}", String::from_utf8_lossy(&text)).trim_end());
    problem.remedy("docs/admin-api.md lists the requests").status(status).into_response()
}

/// The only listener without TLS is the owner's socket. It runs before any body is read.
async fn authorise(
    control: Api,
    Extension(facts): Extension<Facts>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if facts.exchange.connection.secure {
        let credentials =
            request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let secret = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, secret)| secret.trim());
        let is_known = match secret {
            Some(secret) => control.store.is_token(secret).await?,
            None => false,
        };
        if !is_known {
            let problem =
                Problem::new("the token is missing, wrong or revoked").status(StatusCode::UNAUTHORIZED);
            let problem = problem.remedy(
                "run `hostler tokens create NAME` on the server, and put the result in HOSTLER_TOKEN",
            );
            return Ok(([(WWW_AUTHENTICATE, "Bearer")], problem).into_response());
        }
        // A token that could make others could never really be revoked.
        if request.uri().path().starts_with("/v1/tokens") {
            let problem =
                Problem::new("tokens are managed only on the server itself").status(StatusCode::FORBIDDEN);
            return Err(problem.remedy("run the command there, with --state"));
        }
    }
    Ok(next.run(request).await)
}

/// In a task of its own, so that a client that leaves cannot stop a change between storing and serving it.
async fn whole<T: Send + 'static>(
    change: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Answer<T> {
    tokio::spawn(change).await.map_err(Problem::of)?.map(Json)
}

async fn missing(control: Api, Json(digests): Json<Vec<String>>) -> Answer<Vec<String>> {
    Ok(Json(control.store.missing(digests).await?))
}

async fn upload(control: Api, Path(claimed): Path<String>, content: Bytes) -> Answer<()> {
    match control.store.put(content).await? {
        digest if digest == claimed => Ok(Json(())),
        digest => {
            Err(Problem::new(format!("the upload's SHA-256 is {digest}"))
                .remedy("send it again under that name"))
        }
    }
}

async fn deploy(control: Api, Json(Deploy { files, canary }): Json<Deploy>) -> Answer<Report> {
    whole(async move {
        control.deploy(&Bundle::fetch(&control.store, &files).await?, Origin::Deploy(canary)).await
    })
    .await
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    after: u64,
    #[serde(default)]
    wait: bool,
}

async fn logs(control: Api, Path(name): Path<String>, Query(cursor): Query<Cursor>) -> Answer<Vec<Entry>> {
    let log = control.log(&name)?;
    if cursor.wait {
        within(LOG_WAIT, log.wait_past(cursor.after)).await;
    }
    Ok(Json(log.after(cursor.after)))
}

async fn tokens(control: Api) -> Answer<Vec<Token>> {
    Ok(Json(control.store.tokens().await?))
}

async fn create_token(control: Api, Path(name): Path<String>) -> Answer<String> {
    if name.len() > 64 || name.chars().any(char::is_control) {
        return Err(Problem::new("a token's name is up to 64 bytes of plain text"));
    }
    let mut random = [0; 32];
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.secure_random.fill(&mut random).map_err(|_| Problem::new("the system has no randomness"))?;
    let secret = format!("hostler_{}", disk::digest(&random));
    match control.store.add_token(name.clone(), &secret).await? {
        true => Ok(Json(secret)),
        false => Err(Problem::new(format!("a token is already named {name:?}"))
            .remedy("revoke it first")
            .status(StatusCode::CONFLICT)),
    }
}

async fn revoke_token(control: Api, Path(name): Path<String>) -> Answer<()> {
    let unknown =
        Problem::new(format!("no token is named {name:?}")).remedy("`hostler tokens list` shows them");
    control.store.revoke_token(name).await?.then_some(Json(())).ok_or(unknown.status(StatusCode::NOT_FOUND))
}
