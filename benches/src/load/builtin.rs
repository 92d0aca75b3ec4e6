//! A closed-loop generator for all three protocols that verifies every answer.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::{Method, Request};
use tokio::task::JoinSet;

use super::client::{Client, Connection};
use super::{Load, Tally};
use crate::rig::Rig;
use crate::workload::{Protocol, Workload};

struct Job {
    client: Client,
    workload: Workload,
    request: Request<Bytes>,
    deadline: Instant,
}

pub async fn run(load: Load, rig: &Rig) -> Result<Tally> {
    let client = Client::new(load.protocol, load.address, rig.certificate.clone())?;
    let started = Instant::now();
    let deadline = started + load.duration;
    let job = Arc::new(Job { client, workload: load.workload, request: request(load, rig)?, deadline });

    let mut workers = JoinSet::new();
    for _ in 0..load.connections() {
        if load.workload == Workload::Connect {
            workers.spawn(work(job.clone(), None));
            continue;
        }
        for stream in job.client.connect().await?.share(load.streams()) {
            workers.spawn(work(job.clone(), Some(stream)));
        }
    }

    let mut tally = Tally::default();
    for (requests, outcome) in workers.join_all().await {
        tally.requests += requests;
        if let Err(error) = outcome {
            tally.failures += 1;
            tally.cause.get_or_insert_with(|| format!("{error:#}"));
        }
    }
    tally.elapsed = started.elapsed();
    job.client.close().await;
    Ok(tally)
}

/// Asks at least once, then until the deadline or the first failure. Returns the count of right answers.
async fn work(job: Arc<Job>, mut kept: Option<Connection>) -> (u64, Result<()>) {
    let mut requests = 0;
    loop {
        if let Err(error) = ask(&job, kept.as_mut()).await {
            return (requests, Err(error));
        }
        requests += 1;
        if Instant::now() >= job.deadline {
            return (requests, Ok(()));
        }
    }
}

async fn ask(job: &Job, kept: Option<&mut Connection>) -> Result<()> {
    let request = job.request.clone();
    let response = match kept {
        Some(connection) => connection.send(request).await?,
        None => job.client.connect().await?.send(request).await?,
    };
    job.workload.verify(&response)
}

fn request(load: Load, rig: &Rig) -> http::Result<Request<Bytes>> {
    let request = match load.protocol {
        Protocol::H1 | Protocol::H1Tls => {
            Request::get(load.workload.path()).header(HOST, load.address.to_string())
        }
        Protocol::H2 | Protocol::H3 => Request::get(load.url()),
    };
    let request = load
        .workload
        .headers(rig)
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value));
    match load.workload.upload() {
        Some(upload) => request.method(Method::POST).header(CONTENT_LENGTH, upload.len()).body(upload.into()),
        None => request.body(Bytes::new()),
    }
}
