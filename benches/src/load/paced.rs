//! An open-loop generator of the tiny request on H1, for latency.
//!
//! A request's latency counts from when it was due, so a stall shows in every request that it delays.
//! The thread spins, because timers are coarser than the gap between two requests.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::task::spawn_blocking;

use super::{GRACE, Tally};
use crate::stats::percentile;
use crate::workload::TINY;

/// A shorter run would hold too few of the events that make a p99.
pub const LEAST_SECONDS: u64 = 5;
/// Time for threads to start and the connections to open before the first request is due.
pub const LEAD: Duration = Duration::from_millis(200);
const CONNECTIONS: usize = 64;

#[derive(Clone)]
pub struct Pace {
    pub address: SocketAddr,
    pub host: String,
    /// Requests per second.
    pub rate: u32,
}

impl Pace {
    /// Of the requests that succeeded.
    pub async fn p99(&self, start: Instant, duration: Duration) -> Result<(Duration, Tally)> {
        let pace = self.clone();
        let (mut latencies, tally) = spawn_blocking(move || run(pace, start, duration)).await??;
        let cause = tally.cause.as_deref().unwrap_or_default();
        Ok((percentile(&mut latencies, 99).with_context(|| format!("no request succeeded: {cause}"))?, tally))
    }
}

/// Blocks, and returns the latency of each request that succeeded.
fn run(pace: Pace, start: Instant, duration: Duration) -> Result<(Vec<Duration>, Tally)> {
    let Pace { address, host, rate } = pace;
    let request = format!("GET / HTTP/1.1\r\nhost: {host}\r\n\r\n");
    let gap = Duration::from_secs(1) / rate;
    let mut idle = (0..CONNECTIONS).map(|_| Connection::open(address)).collect::<Result<VecDeque<_>>>()?;
    let mut busy = VecDeque::with_capacity(CONNECTIONS);
    let mut latencies = Vec::with_capacity(duration.div_duration_f64(gap) as usize + 1);
    let mut tally = Tally::default();

    let (mut next, end) = (start, start + duration);
    while next < end || !busy.is_empty() {
        let now = Instant::now();
        ensure!(now < end + GRACE, "the server cannot keep up with {rate} requests/s");
        if next <= now
            && next < end
            && let Some(connection) = idle.pop_front()
        {
            busy.push_front((connection, next));
            next += gap;
        }
        let Some((mut connection, due)) = busy.pop_front() else { continue };
        match connection.advance(request.as_bytes()) {
            Ok(false) => busy.push_back((connection, due)),
            Ok(true) => {
                latencies.push(due.elapsed());
                idle.push_back(connection);
            }
            Err(error) => {
                tally.failures += 1;
                tally.cause.get_or_insert_with(|| format!("{error:#}"));
                idle.push_back(Connection::open(address)?);
            }
        }
    }
    tally.requests = latencies.len() as u64;
    tally.elapsed = start.elapsed();
    Ok((latencies, tally))
}

struct Connection {
    stream: TcpStream,
    asked: bool,
    answer: Vec<u8>,
}

impl Connection {
    fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, GRACE).context("cannot connect")?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, asked: false, answer: Vec::with_capacity(1024) })
    }

    /// Sends the request or reads on, without waiting. True once the whole answer is in.
    fn advance(&mut self, request: &[u8]) -> Result<bool> {
        if !self.asked {
            self.stream.write_all(request)?;
            self.asked = true;
            self.answer.clear();
            return Ok(false);
        }
        let mut buffer = [0; 1024];
        match self.stream.read(&mut buffer) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(count) => self.answer.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        let complete = is_complete(str::from_utf8(&self.answer)?)?;
        self.asked = !complete;
        Ok(complete)
    }
}

/// Fails as soon as the answer cannot become the right one.
fn is_complete(answer: &str) -> Result<bool> {
    let Some((head, body)) = answer.split_once("\r\n\r\n") else { return Ok(false) };
    ensure!(head.starts_with("HTTP/1.1 200 "), "the answer is {}", head.lines().next().unwrap_or_default());
    ensure!(TINY.starts_with(body), "the body is {body:?}");
    Ok(body == TINY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_partial_complete_or_wrong() {
        let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: 11\r\n\r\n{TINY}");
        assert!((0..answer.len()).all(|cut| !is_complete(&answer[..cut]).unwrap()));
        assert!(is_complete(&answer).unwrap());
        assert!(is_complete(&answer.replace("200", "503")).is_err());
        assert!(is_complete(&answer.replace("true", "null")).is_err());
    }
}
