//! A tenant that keeps requests in flight whose guest loops for ever.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::StatusCode;

use super::admin::Upload;
use crate::cpu::Snapshot;
use crate::load::Session;
use crate::rig::Rig;
use crate::servers::{MINIMAL_GUEST, Process, read_guest};

const REQUESTS: usize = 64;
/// How long the server's use of its core is watched to tell spinning from rest.
const GLANCE: Duration = Duration::from_millis(500);
/// Longer than a request's default timeout, which ends a guest at the latest.
const PATIENCE: Duration = Duration::from_secs(40);

pub struct Spinners {
    host: String,
    address: SocketAddr,
    pid: u32,
}

impl Spinners {
    pub async fn deploy(server: &Process) -> Result<Self> {
        let app = Upload { tenant: "greedy", name: "spin", wasm: read_guest(MINIMAL_GUEST)?, settings: "" };
        Ok(Self { host: app.deploy(server).await?, address: server.address, pid: server.pid() })
    }

    /// Runs `work` on a server that is otherwise at rest or, if `spinning`, kept busy by the spinners alone.
    pub async fn around<T>(
        &self,
        spinning: bool,
        work: impl Future<Output = Result<T>>,
        rig: &Rig,
    ) -> Result<T> {
        self.until("come to rest", |busy| busy < 0.05).await?;
        if !spinning {
            return work.await;
        }
        let work = async {
            self.until("fill its core with spinners", |busy| busy > 0.9).await?;
            work.await
        };
        // Dropping the requests closes their connections, which ends the guests.
        tokio::select! {
            outcome = work => outcome,
            Err(error) = try_join_all((0..REQUESTS).map(|_| self.spin(rig))) => Err(error),
        }
    }

    /// A request that waits for its turn to start is soon refused, so one that stays unanswered is running.
    async fn spin(&self, rig: &Rig) -> Result<Infallible> {
        loop {
            let status = Session::open(self.address, rig).await?.get(&self.host, "/spin").await?.status();
            ensure!(status == StatusCode::GATEWAY_TIMEOUT, "a spinning request ended in {status}, not 504");
        }
    }

    async fn until(&self, goal: &str, reached: fn(f64) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (before, started) = (Snapshot::take(self.pid)?, Instant::now());
            tokio::time::sleep(GLANCE).await;
            let busy = Snapshot::take(self.pid)?.since(&before).div_duration_f64(started.elapsed());
            if reached(busy) {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "the server does not {goal}: it is {:.0}% busy", busy * 100.0);
        }
    }
}
