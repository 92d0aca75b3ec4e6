//! Certificates from an ACME CA (RFC 8555) for the names that apps claim.
//!
//! Nodes share everything through the store. The one that has the lease starts an order, any of them answers the
//! challenge, and all of them serve the result.

mod answers;
mod keeper;
mod options;
mod order;
mod policy;
mod shelf;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hostler_client::{Anywhere, Client};
use hostler_core::{Handler, at_once};
use hostler_transport::{Issued, read_certificates};
use tokio::sync::Notify;

use self::answers::Answers;
use self::keeper::Keeper;
pub use self::options::{AcmeOptions, Challenge};
use self::order::Orders;
use self::shelf::Shelf;
use crate::{Config, Control, Problem};

/// The host's part, which needs no store.
pub(crate) struct Acme {
    options: AcmeOptions,
    challenge: Challenge,
    is_fleet: bool,
    client: Handler,
    pub issued: Arc<Issued>,
    answers: Answers,
    /// For what no mark on the store tells of: a reload, [`Host::load`](crate::Host::load), and the start of serving.
    pub wake: Notify,
    is_kept: AtomicBool,
}

impl Acme {
    /// `None` unless `[acme]` is there. It contacts nobody.
    pub fn new(config: &Config) -> Result<Option<Arc<Self>>, Problem> {
        let Some(options) = config.acme.clone() else { return Ok(None) };
        let challenge = options.check(config)?;
        let mut client = hostler_client::Options::default();
        client.roots =
            options.ca.as_deref().map_or(Ok(Vec::new()), read_certificates).map_err(Problem::of)?;
        let (client, is_fleet) = (Client::new(client, Anywhere).handler(), config.database.url.is_some());
        let (issued, answers, wake, is_kept) = Default::default();
        Ok(Some(Arc::new(Self { options, challenge, is_fleet, client, issued, answers, wake, is_kept })))
    }

    /// Answers the CA before any app or layer can redirect or refuse it.
    pub fn before(self: Arc<Self>, apps: Handler) -> Handler {
        if !self.is_kept.load(Relaxed) {
            tracing::warn!("[acme] does nothing until `Control::start` is called");
        }
        Handler::from_fn(move |mut request| match self.answers.to(&mut request) {
            Some(answer) => at_once(answer),
            None => apps.handle(request),
        })
    }
}

impl Control {
    /// Loads the stored certificates, and from then on orders and renews them as [`Config::acme`] says.
    pub(crate) async fn keep_certificates(&self) -> Result<(), Problem> {
        let Some(acme) = self.host.acme.clone().filter(|acme| !acme.is_kept.load(Relaxed)) else {
            return Ok(());
        };
        let shelf = Shelf::new(self.store.clone(), acme.clone());
        shelf.load().await?;
        if !acme.is_kept.swap(true, Relaxed) {
            let orders = Orders { acme, shelf, registering: Default::default() };
            tokio::spawn(Keeper::new(self.host.clone(), orders).run(self.changes.subscribe()));
        }
        Ok(())
    }
}
