//! Which addresses an app's requests may really reach. Every client that dials a URL from a manifest has one of these.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use hostler_client::address::is_public;
use hostler_client::{Origin, Ticket};
use hostler_core::{Cause, Failure};
use hostler_store::Rights;
use http::StatusCode;
use ipnet::IpNet;

use crate::Problem;
use crate::manifest::Manifest;
use crate::stage::Stage;
use crate::tenants::Account;

/// Private networks that the operator has opened.
pub type Networks = ArcSwap<Vec<IpNet>>;

#[derive(Clone)]
pub struct Guard {
    account: Arc<Account>,
    rights: Rights,
    operators: Arc<Networks>,
}

impl Guard {
    pub fn new(stage: &Stage, account: &Arc<Account>, rights: Rights) -> Self {
        Self { account: account.clone(), rights, operators: stage.estate.networks.clone() }
    }

    /// Refuses a new deploy that lists what it could never reach.
    pub fn check(&self, manifest: &Manifest) -> Result<(), Problem> {
        let is_closed = |origin: &Origin| {
            origin.is_plainly_private()
                && !origin
                    .stated()
                    .into_iter()
                    .any(|address| hostler_client::Guard::permits(self, origin, address))
        };
        let Some((origin, place)) = manifest.origins().find(|(origin, _)| is_closed(origin)) else {
            return Ok(());
        };
        let problem = place.problem(format!(
            "{origin} is a private address, which only a deploy by the operator on the server itself may list"
        ));
        let remedy = format!(
            "remove it, or ask the operator to run `hostler tenants set {} networks=…`",
            manifest.tenant
        );
        Err(problem.remedy(remedy).status(StatusCode::FORBIDDEN))
    }
}

impl hostler_client::Guard for Guard {
    /// No wildcard matches a plainly private origin, so one that gets here is listed as itself.
    fn permits(&self, origin: &Origin, address: IpAddr) -> bool {
        let is_among = |networks: &Networks| {
            networks.load().iter().any(|network| network.contains(&address.to_canonical()))
        };
        is_public(address)
            || (self.rights == Rights::Local && origin.is_plainly_private())
            || (self.rights != Rights::Tenant && is_among(&self.operators))
            || is_among(&self.account.networks)
    }

    fn admit(&self, bytes: u64) -> Result<Ticket, Failure> {
        let charges = self.account.connections.charge(1).zip(self.account.sandbox.charge(bytes));
        Ok(Arc::new(
            charges.ok_or(
                Cause::Overloaded.because("the tenant is over its `connections` or `memory` budget"),
            )?,
        ))
    }
}
