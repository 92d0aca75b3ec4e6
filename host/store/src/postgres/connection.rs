//! One connection, and a bound on how much it may take in.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use futures_util::TryStreamExt;
use hostler_core::data::Value;
use parking_lot::Mutex;
use rusqlite::types::ValueRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Config, Notification, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::value::{Cell, Parameter};
use super::{Login, in_time};
use crate::{Error, Result};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub type Listener = Arc<dyn Fn(Notification) + Send + Sync>;

pub struct Connection {
    pub client: Client,
    pub login: Option<Arc<Login>>,
    /// The server's process for it.
    pub process: i32,
    /// How many more bytes it may receive. A row is read whole before any code sees it, and may have a gigabyte.
    pub allowance: Arc<AtomicI64>,
    /// Ends with the connection.
    pub task: JoinHandle<()>,
    statements: Mutex<HashMap<String, Statement>>,
}

impl Connection {
    pub async fn open(
        config: &Config,
        socket: Box<dyn Socket>,
        mut tls: MakeRustlsConnect,
        host: &str,
        login: Option<Arc<Login>>,
        listener: Option<Listener>,
    ) -> Result<Self> {
        let allowance = Arc::new(AtomicI64::new(i64::MAX));
        let socket = Metered { socket, allowance: allowance.clone() };
        let Ok(tls) = MakeTlsConnect::<Metered>::make_tls_connect(&mut tls, host);
        let (client, mut connection) = config.connect_raw(socket, tls).await?;
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(notification), Some(listener)) = (message, &listener) {
                    listener(notification);
                }
            }
        });
        let facts = client.query_typed_one("SELECT pg_backend_pid(), pg_is_in_recovery()", &[]).await?;
        if facts.try_get(1)? {
            return Err(Error::Away("it is a standby, which takes no writes".into()));
        }
        Ok(Self { client, login, process: facts.try_get(0)?, allowance, task, statements: Mutex::default() })
    }

    /// For the host's own statements, which are few.
    pub async fn prepared(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        // A long one is a batch of rows, which has its own length.
        self.statements.lock().extend((sql.len() < 2048).then(|| (sql.into(), statement.clone())));
        Ok(statement)
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        in_time(self.client.batch_execute(sql)).await
    }

    /// Hands over one row at a time, and returns the count in the statement's tag. An app's statement has its caller's clock.
    pub async fn each(
        &self,
        statement: &Statement,
        values: impl ExactSizeIterator<Item = ValueRef<'_>>,
        mut take: impl FnMut(Vec<Value>) -> Result<()>,
    ) -> Result<u64> {
        let parameters: Vec<_> = values.map(Parameter).collect();
        let mut rows = pin!(self.wait(self.client.query_raw(statement, parameters)).await?);
        while let Some(row) = self.wait(rows.try_next()).await? {
            take((0..row.len()).map(|at| Ok(row.try_get::<_, Cell>(at)?.0)).collect::<Result<_>>()?)?;
        }
        Ok(rows.rows_affected().unwrap_or(0))
    }

    async fn wait<T>(
        &self,
        answer: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        if self.login.is_some() { Ok(answer.await?) } else { in_time(answer).await }
    }
}

struct Metered {
    socket: Box<dyn Socket>,
    allowance: Arc<AtomicI64>,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.allowance.load(Relaxed) < 0 {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.allowance.fetch_sub((buffer.filled().len() - before) as i64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
