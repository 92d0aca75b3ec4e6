//! The admin API's routes for an app's secrets and data. No answer has a secret's value in it.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use hostler_core::data::Data;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::routes::{Answer, Api, Who, account, whole};
use crate::Problem;

pub async fn secrets(control: Api, who: Who, Path(name): Path<String>) -> Answer<Vec<String>> {
    let data = control.data(&control.find_keeper(&who.caller, &name).await?)?;
    data.load_secrets().await?;
    Ok(Json(data.secrets().load().keys().cloned().collect()))
}

/// The body is the value itself, since a JSON parser's errors quote what they have read.
pub async fn set_secret(
    control: Api,
    who: Who,
    Path((name, secret)): Path<(String, String)>,
    value: Bytes,
) -> Answer<()> {
    let value = String::from_utf8(value.into())
        .map_err(|_| Problem::new("a secret is UTF-8 text").remedy("put other bytes in base64"))?;
    account(&control, &who).await?;
    let id = control.find_or_name(&who.caller, &name)?;
    whole(who, async move { control.set_secret(&id, secret, value).await }).await
}

pub async fn remove_secret(
    control: Api,
    who: Who,
    Path((name, secret)): Path<(String, String)>,
) -> Answer<()> {
    let data = control.data(&control.find_keeper(&who.caller, &name).await?)?;
    // The name is not repeated: it may be a value that was typed in the wrong place.
    let unknown =
        Problem::new("the app has no secret of that name").remedy("`hostler secrets list APP` shows them");
    whole(who, async move {
        data.remove_secret(secret).await?.then_some(()).ok_or(unknown.status(StatusCode::NOT_FOUND))
    })
    .await
}

pub async fn back_up(control: Api, who: Who, Path(name): Path<String>) -> Result<Response, Problem> {
    let copy = control.data(&control.find_keeper(&who.caller, &name).await?)?.back_up().await?;
    let file = File::from_std(copy.reopen().map_err(Problem::of)?);
    let length = file.metadata().await.map_err(Problem::of)?.len().to_string();
    // The copy takes room on the disk until it has been sent, so it counts among the caller's requests until then.
    let body =
        hostler_core::Body::new(Body::from_stream(ReaderStream::with_capacity(file, 256 * 1024))).keep(who);
    Ok(([(CONTENT_TYPE, "application/vnd.sqlite3"), (CONTENT_LENGTH, &length)], Body::new(body))
        .into_response())
}

/// Only for the operator, since SQLite is not hardened against a file that is made to harm it.
pub async fn restore(control: Api, who: Who, Path(name): Path<String>, body: Body) -> Answer<()> {
    who.operator()?;
    account(&control, &who).await?;
    let data = control.data(&control.find_or_name(&who.caller, &name)?)?;
    let backup = data.scratch_file()?;
    let receive = async {
        let mut file = File::from_std(backup.reopen()?);
        tokio::io::copy_buf(
            &mut StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)),
            &mut file,
        )
        .await?;
        file.flush().await
    };
    receive
        .await
        .map_err(|error| Problem::new(format!("the upload failed, and nothing was changed: {error}")))?;
    whole(who, async move { Ok(data.restore(backup).await?) }).await
}
