//! The admin API in a fleet, where each request may reach another node.

use axum::Json;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use hostler_core::{Period, within};
use hostler_store::Node;
use http::StatusCode;

use super::routes::{Answer, Api, Who};
use crate::{Control, Problem, Report};

/// While the database is away, a node answers from what it has.
const CATCH_UP: Period = Period::seconds(2);

pub async fn caught_up(control: Api, request: Request, next: Next) -> Response {
    within(CATCH_UP, tokio::spawn(async move { control.refresh().await })).await;
    next.run(request).await
}

/// Answers a change once all nodes have it.
pub async fn confirmed(control: Api, request: Request, next: Next) -> Result<Response, Problem> {
    let is_change = !request.method().is_safe();
    let response = next.run(request).await;
    if is_change
        && response.status().is_success()
        && control.spread(None).await?.iter().any(|node| !node.is_serving)
    {
        let problem = Problem::new("the change is stored, and some nodes have not taken it in yet");
        return Err(problem.remedy("they go on trying").status(StatusCode::SERVICE_UNAVAILABLE));
    }
    Ok(response)
}

/// Adds which nodes have it. A tenant is not told their names.
pub async fn spread(control: &Control, who: &Who, mut report: Report) -> Result<Report, Problem> {
    report.nodes = control.spread(Some(&report.id())).await?;
    if who.operator().is_err() {
        report.nodes.iter_mut().zip(1..).for_each(|(reach, number)| reach.node = format!("node {number}"));
    }
    Ok(report)
}

pub async fn nodes(control: Api, who: Who) -> Answer<Vec<Node>> {
    who.operator()?;
    Ok(Json(control.nodes().await?))
}
