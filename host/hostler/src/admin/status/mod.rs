//! Metrics for a scraper, and the status page with its figures.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::Query;
use axum::routing::get;
use axum::{Json, Router};
use hostler_core::metrics::Histogram;
use hostler_layers::telemetry::prometheus;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use serde::{Deserialize, Serialize};

use super::routes::{Answer, Api, Who};
use crate::vitals::Scope;
use crate::{Control, Problem, Report};

const MAX_APPS: usize = 100;

/// These hold no figures, so they need no token. The page asks for one.
pub fn page() -> Router<Arc<Control>> {
    let policy = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'";
    let file = |kind, text: &'static str| {
        get(async move || {
            (
                [
                    (CONTENT_TYPE, kind),
                    (CONTENT_SECURITY_POLICY, policy),
                    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
                ],
                text,
            )
        })
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("index.html")))
        .route("/status.css", file("text/css; charset=utf-8", include_str!("status.css")))
        .route("/status.js", file("text/javascript; charset=utf-8", include_str!("status.js")))
}

pub async fn metrics(control: Api, who: Who) -> Result<hostler_core::Response, Problem> {
    let account = control.account(who.caller.name())?;
    let scope = who.caller.name().map_or(Scope::Server, |tenant| Scope::Tenant(tenant.into()));
    let read = move || control.host.stage.vitals.read(&scope);
    Ok(prometheus::scrape(read, account.chores.clone(), account.sandbox.memory.clone()).await)
}

#[derive(Deserialize)]
pub struct Filter {
    #[serde(default)]
    name: String,
}

#[derive(Serialize)]
pub struct Figures {
    /// How many apps match. Only the busiest are listed.
    matching: usize,
    apps: Vec<App>,
}

#[derive(Serialize)]
struct App {
    #[serde(flatten)]
    report: Report,
    /// Of each version that is served.
    latency: Vec<(u32, Histogram)>,
}

pub async fn figures(control: Api, who: Who, Query(filter): Query<Filter>) -> Answer<Figures> {
    let read = move || {
        let mut ids = control.usages(&who.caller);
        ids.retain(|(id, _)| id.to_string().contains(&filter.name.to_ascii_lowercase()));
        ids.sort_by_cached_key(|(_, usage)| std::cmp::Reverse(usage.requests.load(Relaxed)));
        let table = control.host.table.load_full();
        let app = |(id, _): &(_, _)| {
            let versions = table.apps.get(id).into_iter().flat_map(|app| app.release.versions());
            let latency = versions
                .filter_map(|version| Some((*version.number.get()?, version.meter.latency())))
                .collect();
            let mut report = control.report(id).ok()?;
            report.app.versions.iter_mut().for_each(|version| version.files.clear());
            Some(App { report, latency })
        };
        Figures { matching: ids.len(), apps: ids.iter().take(MAX_APPS).filter_map(app).collect() }
    };
    tokio::task::spawn_blocking(read).await.map(Json).map_err(Problem::of)
}
