//! `reuse = "concurrent"`: one `wasi:http` 0.3 instance that serves several requests at once.
//!
//! The instance runs in a task of its own, a shift, for as long as it has requests. Each request keeps its own slot
//! and deadline outside. wasmtime cannot stop one guest task, so when a request is cancelled the shift takes no more,
//! and its instance is dropped once the others are done.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hostler_core::{Cause, Exchange, Failure, Request, Response};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use wasmtime::component::Accessor;

use super::message::{self, Lent};
use super::p3;
use crate::Guest;
use crate::call::{Call, Outcome};
use crate::meter::metered;
use crate::pool::Exports;
use crate::state::State;

/// Requests on one instance, and so the most that one trap costs.
const MAX_MEMBERS: usize = 32;

/// The shift that new requests join.
#[derive(Default)]
pub struct Lobby(Mutex<Option<Arc<Shift>>>);

struct Shift {
    jobs: mpsc::UnboundedSender<Job>,
    roll: Mutex<Roll>,
    failure: OnceLock<Failure>,
    over: CancellationToken,
}

struct Roll {
    members: usize,
    is_retired: bool,
}

struct Job {
    request: http::Request<Lent>,
    head: oneshot::Sender<Response>,
    done: oneshot::Sender<Result<(), Failure>>,
}

struct Member {
    shift: Arc<Shift>,
    is_done: bool,
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut roll = self.shift.roll.lock();
        roll.members -= 1;
        roll.is_retired |= !self.is_done;
        if roll.is_retired && roll.members == 0 {
            self.shift.over.cancel();
        }
    }
}

pub async fn call(call: &Arc<Call>, request: &mut Request) -> Outcome {
    let (request, _, _loan) = message::lend(request);
    let ((head, head_sent), (done, finished)) = (oneshot::channel(), oneshot::channel());
    let mut member = join(&call.site.guest, Job { request, head, done });
    if let Ok(head) = head_sent.await {
        call.send_head(head)?;
    }
    let Ok(outcome) = finished.await else {
        member.shift.over.cancelled().await;
        return Err(member.shift.failure.get().cloned().unwrap_or(Cause::Crashed.into()));
    };
    // After an error nobody waits for the tasks that the request left, so the instance cannot stay.
    member.is_done = outcome.is_ok();
    outcome.map(|()| None)
}

fn join(guest: &Arc<Guest>, mut job: Job) -> Member {
    let mut lobby = guest.lobby.0.lock();
    if let Some(shift) = &*lobby {
        let mut roll = shift.roll.lock();
        if !roll.is_retired && roll.members < MAX_MEMBERS {
            match shift.jobs.send(job) {
                Ok(()) => {
                    roll.members += 1;
                    return Member { shift: shift.clone(), is_done: false };
                }
                Err(refused) => job = refused.0,
            }
        }
    }
    let (jobs, queue) = mpsc::unbounded_channel();
    let roll = Mutex::new(Roll { members: 1, is_retired: false });
    let shift = lobby.insert(Arc::new(Shift {
        jobs,
        roll,
        failure: OnceLock::new(),
        over: CancellationToken::new(),
    }));
    tokio::spawn(work(guest.clone(), shift.clone(), job, queue));
    Member { shift: shift.clone(), is_done: false }
}

async fn work(guest: Arc<Guest>, shift: Arc<Shift>, first: Job, mut queue: mpsc::UnboundedReceiver<Job>) {
    let _over = shift.over.clone().drop_guard();
    // The instance as a whole is held to the limits: they start again whenever one of its requests gets anywhere.
    let pace = Arc::new(Exchange::default());
    let serving = pin!(async {
        let mut instance = guest.checkout().await?;
        let Exports::Wasi3(export) = &instance.exports else { return Err(Cause::Crashed.into()) };
        let outcome = instance
            .store
            .run_concurrent(async |accessor| serve(accessor, export, first, &mut queue, &pace).await)
            .await;
        // After a trap, new requests must start another shift while this one is written up.
        queue.close();
        let last = outcome.flatten().map_err(|trap| instance.store.data().blame(&trap))?;
        if !shift.roll.lock().is_retired {
            guest.give_back(instance);
        }
        tell(last);
        Ok(())
    });
    if let Some(Err(failure)) = shift.over.run_until_cancelled(metered(&guest, &pace, serving)).await {
        shift.failure.get_or_init(|| failure);
    }
}

struct Finished(oneshot::Sender<Result<(), Failure>>, Result<(), Failure>);

fn tell(finished: Option<Finished>) {
    if let Some(Finished(done, outcome)) = finished {
        _ = done.send(outcome);
    }
}

/// Returns the last request, which is kept waiting so that its slot and deadline cover tasks that outlive it.
async fn serve(
    accessor: &Accessor<State>,
    export: &p3::Export,
    first: Job,
    queue: &mut mpsc::UnboundedReceiver<Job>,
    pace: &Arc<Exchange>,
) -> wasmtime::Result<Option<Finished>> {
    let start = |Job { request, head, done }| async move {
        let send_head = |response| head.send(response).map_err(|_| Cause::Closed.into());
        wasmtime::error::Ok(Finished(
            done,
            p3::serve(accessor, export, request, Some(pace.clone()), send_head).await?,
        ))
    };
    let mut running = FuturesUnordered::from_iter([start(first)]);
    let mut last: Option<Finished> = None;
    let mut is_open = true;
    loop {
        tokio::select! {
            biased;
            Some(finished) = running.next() => last = Some(finished?),
            job = queue.recv(), if is_open => match job {
                Some(job) => running.push(start(job)),
                None => is_open = false,
            },
            () = poll_fn(|cx| accessor.poll_no_interesting_tasks(cx)), if running.is_empty() => match is_open {
                true => queue.close(),
                false => return Ok(last),
            },
        }
        pace.advance();
        // An error has a client waiting for it.
        tell(last.take_if(|last| !running.is_empty() || last.1.is_err()));
    }
}
