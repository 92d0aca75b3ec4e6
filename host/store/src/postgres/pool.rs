//! A fixed number of connections for any number of logins. When all are open, the one that has been idle longest makes room.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use hostler_core::{Period, within};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::{Connection, Dialler, Login, in_time};
use crate::{Error, Result};

const WAIT: Period = Period::seconds(10);

pub struct Pool {
    dialler: Arc<Dialler>,
    /// One for each connection that is not lent.
    room: Arc<Semaphore>,
    idle: Mutex<VecDeque<Connection>>,
}

/// Dropped without [`Self::keep`], it is closed, which ends whatever it was in the middle of.
pub struct Lease {
    connection: Connection,
    closer: Closer,
    pool: Arc<Pool>,
    _room: OwnedSemaphorePermit,
}

struct Closer(Option<AbortHandle>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.take().inspect(AbortHandle::abort);
    }
}

impl Pool {
    pub(super) fn new(dialler: Arc<Dialler>, size: usize) -> Arc<Self> {
        Arc::new(Self { dialler, room: Semaphore::new(size).into(), idle: Mutex::default() })
    }

    pub async fn get(self: &Arc<Self>, login: Option<&Arc<Login>>) -> Result<Lease> {
        let room = within(WAIT, self.room.clone().acquire_owned()).await.and_then(std::result::Result::ok);
        let room = room.ok_or_else(|| Error::Away(format!("no connection was free for {WAIT}")))?;
        let (found, evicted) = {
            let mut idle = self.idle.lock();
            idle.retain(|connection| !connection.client.is_closed());
            let found = idle
                .iter()
                .rposition(|connection| connection.login.as_ref() == login)
                .and_then(|at| idle.remove(at));
            let is_full = found.is_none() && idle.len() > self.room.available_permits();
            (found, is_full.then(|| idle.pop_front()).flatten())
        };
        // Without its client, its task says goodbye and ends.
        if let Some(task) = evicted.map(|connection| connection.task) {
            within(Period::seconds(1), task).await;
        }
        let connection = match found {
            Some(connection) => connection,
            None => self.dialler.connect(login, None).await?,
        };
        Ok(Lease {
            closer: Closer(Some(connection.task.abort_handle())),
            connection,
            pool: self.clone(),
            _room: room,
        })
    }

    /// One of the host's own statements, by itself.
    pub async fn query(self: &Arc<Self>, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let connection = self.get(None).await?;
        let rows = in_time(async {
            Ok::<_, Error>(connection.client.query(&connection.prepared(sql).await?, parameters).await?)
        })
        .await?;
        connection.keep();
        Ok(rows)
    }
}

impl Lease {
    /// For one that has no transaction open and no answer to come.
    pub fn keep(mut self) {
        self.closer.0 = None;
        self.pool.idle.lock().push_back(self.connection);
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
