//! A closed-loop generator of WebSocket messages that verifies every delivery.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use super::socket::{Dialer, Socket, Wire};
use super::{Load, Tally};
use crate::rig::Rig;
use crate::workload::{SUBSCRIBED, Workload, message};

pub struct Crowd {
    /// Without one, each socket talks to itself.
    publisher: Option<Socket>,
    sockets: Vec<Socket>,
}

impl Crowd {
    /// Returns once the server has answered on every socket that it delivers to.
    pub async fn gather(load: Load, rig: &Rig) -> Result<Self> {
        let dialer = Dialer::new(load.address, Wire::Plain, rig)?;
        let publisher = match load.workload {
            Workload::Broadcast => Some(dialer.open("/publish").await?),
            _ => None,
        };
        let mut sockets = Vec::new();
        for _ in 0..load.connections() {
            let mut socket = dialer.open(&load.workload.path()).await?;
            match publisher {
                Some(_) => socket.expect(SUBSCRIBED.as_bytes()).await?,
                None => socket.echo(&message(0, 0)).await?,
            }
            sockets.push(socket);
        }
        Ok(Self { publisher, sockets })
    }

    /// Counts each delivery as a request. A wrong one ends the run.
    pub async fn run(&mut self, load: Load) -> Result<Tally> {
        let _awake = stay_awake();
        let started = Instant::now();
        let deadline = started + load.duration;
        let requests = match &mut self.publisher {
            Some(publisher) => broadcast(publisher, &mut self.sockets, deadline).await?,
            None => {
                let echoes =
                    self.sockets.iter_mut().enumerate().map(|(id, socket)| echo(id, socket, deadline));
                try_join_all(echoes).await?.into_iter().sum()
            }
        };
        Ok(Tally { requests, elapsed: started.elapsed(), ..Tally::default() })
    }
}

/// On loopback a server pays for waking a generator that sleeps, and only a server that is slower than it lets it sleep.
fn stay_awake() -> JoinSet<()> {
    let mut task = JoinSet::new();
    task.spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    task
}

async fn echo(id: usize, socket: &mut Socket, deadline: Instant) -> Result<u64> {
    let mut sent = 0;
    while Instant::now() < deadline {
        sent += 1;
        socket.echo(&message(id, sent)).await?;
    }
    Ok(sent)
}

async fn broadcast(publisher: &mut Socket, subscribers: &mut [Socket], deadline: Instant) -> Result<u64> {
    let mut sent = 0;
    while Instant::now() < deadline {
        sent += 1;
        let text = message(0, sent);
        publisher.send(&text).await?;
        for subscriber in &mut *subscribers {
            subscriber.expect(&text).await?;
        }
    }
    Ok(sent * subscribers.len() as u64)
}
