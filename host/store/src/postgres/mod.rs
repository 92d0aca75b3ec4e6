//! The PostgreSQL that a fleet shares: this node's connections to it, and what nodes tell each other through it.

mod bus;
mod connection;
mod dial;
mod nodes;
mod options;
mod pool;
pub(crate) mod schema;
mod value;

use std::sync::Arc;

use hostler_core::{Period, within};

use self::bus::Bus;
pub use self::bus::{Channel, Note};
pub(crate) use self::connection::Connection;
use self::dial::Dialler;
pub(crate) use self::dial::Login;
pub use self::nodes::Node;
pub use self::options::DatabaseOptions;
pub(crate) use self::pool::{Lease, Pool};
pub(crate) use self::value::Cell;
use crate::{Error, Result};

const MIN_CONNECTIONS: u16 = 8;
const STATE_CONNECTIONS: usize = 3;
/// For any one answer. It is long enough for the largest file.
const PATIENCE: Period = Period::seconds(30);

/// Three pools, so that no app's load keeps a node from hearing of a deploy.
pub struct Fleet {
    pub(crate) node: String,
    pub(crate) state: Arc<Pool>,
    pub(crate) keys: Arc<Pool>,
    pub(crate) sql: Arc<Pool>,
    /// Half of each of those two.
    pub(crate) halves: [usize; 2],
    /// A node waits for the fleet's one writer on one connection.
    pub(crate) writer: tokio::sync::Mutex<()>,
    dialler: Arc<Dialler>,
    bus: Bus,
}

impl Fleet {
    pub(crate) fn new(url: &str, connections: u16) -> Result<Self> {
        if connections < MIN_CONNECTIONS {
            return Err(Error::Refused(format!("database.connections must be at least {MIN_CONNECTIONS}")));
        }
        let (dialler, all) = (Arc::new(Dialler::new(url)?), usize::from(connections));
        // One more is the bus's.
        let sizes = [STATE_CONNECTIONS, all / 4, all - all / 4 - STATE_CONNECTIONS - 1];
        let ([state, keys, sql], halves) =
            (sizes.map(|size| Pool::new(dialler.clone(), size)), [sizes[1] / 2, sizes[2] / 2]);
        Ok(Self {
            node: random(8)?,
            state,
            keys,
            sql,
            halves,
            writer: Default::default(),
            dialler,
            bus: Bus::default(),
        })
    }
}

/// A database that does not answer is away.
pub(crate) async fn in_time<T, E: Into<Error>>(
    work: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    within(PATIENCE, work)
        .await
        .ok_or_else(|| Error::Away(format!("it did not answer within {PATIENCE}")))?
        .map_err(Into::into)
}

/// In hex.
pub(crate) fn random(bytes: usize) -> Result<String> {
    let (mut random, source) = (vec![0; bytes], rustls::crypto::aws_lc_rs::default_provider().secure_random);
    source.fill(&mut random).map_err(|_| Error::Refused("the system has no randomness".into()))?;
    Ok(hex::encode(random))
}
