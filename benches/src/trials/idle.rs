//! What a WebSocket costs the server while nothing happens on it.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::{Finding, admin, over};
use crate::load;
use crate::load::socket::{Dialer, Wire};
use crate::measure::Plan;
use crate::rig::Rig;
use crate::servers::{App, start_hostler};
use crate::workload::{Protocol, Workload, message};

/// The target holds for this many sockets.
pub const FULL_CROWD: u32 = 10_000;
/// The pool keeps a few instances warm, however many sockets there are.
const MOST_INSTANCES: u64 = 8;

struct Round {
    kib_each: f64,
    instances: u64,
}

pub async fn run(rig: &Rig, plan: &Plan) -> Result<Finding> {
    let mut rounds = Vec::new();
    for _ in 0..plan.rounds {
        let on = |wire| round(wire, plan.sockets, rig);
        rounds.push([
            on(Wire::Plain).await?,
            on(Wire::Tls).await.context("over TLS")?,
            on(Wire::TlsDeflate).await.context("with deflate")?,
        ]);
    }
    let [plain, tls, deflate] = [0, 1, 2].map(|wire| over(&rounds, |round| round[wire].kib_each));
    let instances = rounds.iter().flatten().map(|round| round.instances).max().unwrap_or_default();
    ensure!(instances <= MOST_INSTANCES, "{} idle sockets hold {instances} instances", plan.sockets);
    Ok(Finding {
        figure: plain,
        conclusive: plan.sockets >= FULL_CROWD,
        details: format!(
            "{} sockets, at most {instances} instance(s); {:.1} KiB over TLS, {:.1} KiB with deflate too",
            plan.sockets, tls.median, deflate.median
        ),
        tallies: Vec::new(),
    })
}

/// Starts its own server, because a second crowd would reuse the memory that the first one took.
async fn round(wire: Wire, count: u32, rig: &Rig) -> Result<Round> {
    // Dropped after the server, whose end then waits out TIME_WAIT. Otherwise the clients' ports would run short.
    let mut sockets = Vec::new();
    // The port for H2 is the one with TLS, and takes H1 too.
    let port = if wire == Wire::Plain { Protocol::H1 } else { Protocol::H2 };
    let server = start_hostler(App::Sockets, port, rig).await?;
    let dialer = Dialer::new(server.address, wire, rig)?;
    // The server does not compress an answer of under 256 bytes.
    let text = Bytes::from(message(0, 0).repeat(if wire == Wire::TlsDeflate { 16 } else { 1 }));
    let open = async || {
        let mut socket = dialer.open(&Workload::SocketEcho.path()).await?;
        socket.echo(&text).await.map(|()| socket)
    };

    // The first pays for the instance, and faults the code in.
    sockets.push(load::promptly(open()).await?);
    let before = server.status().mebibytes("VmRSS")?;
    for _ in 0..count {
        sockets.push(load::promptly(open()).await?);
    }
    let growth = server.status().mebibytes("VmRSS")? - before;
    let instances = admin::usage(&server.state(), ["instances"]).await?[0];
    // A socket that the server has dropped costs it nothing.
    for socket in &mut sockets {
        load::promptly(socket.echo(&text)).await.context("an idle socket did not last")?;
    }
    Ok(Round { kib_each: growth * 1024.0 / f64::from(count), instances })
}
