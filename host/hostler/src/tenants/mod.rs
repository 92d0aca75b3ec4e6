//! Tenants as the host runs them: their terms, their budgets, and the door in front of each of their apps.

pub(crate) mod door;
mod hosts;
mod terms;

use std::fmt;
use std::sync::Arc;

use hostler_core::data::{Data, Secrets};
use hostler_core::log::{Log, Volume};
use hostler_core::metrics::Meter;
use hostler_core::{Budget, Charge, Commons, Usage};
use hostler_layers::mcp::Board;
use hostler_realtime::Hub;
use hostler_sandbox::{App, Sandbox, Settings};
use hostler_store::{AppData, Channel, Rights, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use self::terms::Terms;
use crate::Problem;
use crate::egress::Networks;
use crate::manifest::names;

/// The operator's own tenant, and that of an app whose manifest names none.
pub const DEFAULT: &str = "default";
/// One tenant's requests to the admin API that may be in flight.
const ADMIN_REQUESTS: u64 = 32;

/// What everything about an app is keyed by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AppId {
    pub tenant: String,
    pub name: String,
}

impl AppId {
    pub fn new(tenant: &str, name: &str) -> Self {
        Self { tenant: tenant.to_ascii_lowercase(), name: name.to_ascii_lowercase() }
    }

    /// The keys of all of a tenant's apps.
    pub(crate) fn all_of(tenant: &str) -> std::ops::Range<Self> {
        Self::new(tenant, "")..Self::new(tenant, "\u{7f}")
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.tenant {
            DEFAULT => f.write_str(&self.name),
            tenant => write!(f, "{tenant}/{}", self.name),
        }
    }
}

/// Whose rights a change is made with.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub(crate) rights: Rights,
    tenant: Option<String>,
}

impl Caller {
    /// On the server's own machine.
    pub const OPERATOR: Self = Self { rights: Rights::Local, tenant: None };
    pub const REMOTE_OPERATOR: Self = Self { rights: Rights::Remote, tenant: None };

    pub fn tenant(name: &str) -> Result<Self, Problem> {
        Ok(Self { rights: Rights::Tenant, tenant: Some(names::given(name)?) })
    }

    /// `None` for the operator.
    pub fn name(&self) -> Option<&str> {
        self.tenant.as_deref()
    }
}

/// What tenants divide outside the sandbox.
#[derive(Default)]
pub(crate) struct Estate {
    requests: Arc<Commons>,
    connections: Arc<Commons>,
    /// For the operator's own apps.
    pub networks: Arc<Networks>,
}

impl Estate {
    pub fn configure(&self, crate::Config { limits, networks, .. }: &crate::Config) {
        self.networks.store(networks.clone().into());
        self.requests.resize(limits.requests.get().into());
        self.connections.resize(limits.connections.get().into());
    }
}

/// One tenant's budgets. They last while its terms change.
pub(crate) struct Account {
    pub sandbox: Arc<hostler_sandbox::Tenant>,
    pub requests: Arc<Budget>,
    pub connections: Arc<Budget>,
    pub admin: Arc<Budget>,
    pub networks: Networks,
    pub chores: Arc<Semaphore>,
    /// For building what other nodes have deployed. A rollback need not wait for one slow compile.
    pub following: Semaphore,
    volume: Arc<Volume>,
}

impl Account {
    pub fn new(estate: &Estate, sandbox: &Sandbox) -> Arc<Self> {
        Arc::new(Self {
            sandbox: sandbox.tenant(),
            requests: estate.requests.join(),
            connections: estate.connections.join(),
            admin: Commons::new(ADMIN_REQUESTS).join(),
            networks: Networks::default(),
            chores: Semaphore::new(1).into(),
            following: Semaphore::new(4),
            volume: Arc::default(),
        })
    }

    /// Memory for an upload or a version.
    pub fn charge(&self, bytes: u64) -> Result<Charge, Problem> {
        self.sandbox.charge(bytes).ok_or_else(|| {
            Problem::new(format!(
                "the tenant's `memory` budget has no room for {}",
                bytesize::ByteSize(bytes)
            ))
            .remedy("try again when its apps are less busy, or ask the operator for more")
            .status(http::StatusCode::SERVICE_UNAVAILABLE)
        })
    }

    pub fn ledger(self: &Arc<Self>, label: String, data: Option<Arc<AppData>>) -> Ledger {
        let secrets = data.as_ref().map(|data| data.secrets().clone()).unwrap_or_default();
        let log = Log::new(label, self.volume.clone(), secrets.clone(), &self.sandbox.memory).into();
        let tenant = self.sandbox.clone();
        let relay = |channel| data.as_ref()?.relay(channel);
        let hub =
            Hub::new(self.connections.clone(), move |bytes| tenant.charge(bytes), relay(Channel::Topics));
        Ledger {
            account: self.clone(),
            log,
            usage: Arc::default(),
            hub,
            board: Board::new(&self.sandbox.memory, relay(Channel::Mcp)).into(),
            data,
            secrets,
        }
    }
}

/// What an app keeps from one version to the next.
#[derive(Clone)]
pub(crate) struct Ledger {
    pub account: Arc<Account>,
    pub log: Arc<Log>,
    pub usage: Arc<Usage>,
    pub hub: Arc<Hub>,
    pub board: Arc<Board>,
    /// `None` on a host with no store.
    pub data: Option<Arc<AppData>>,
    pub secrets: Arc<Secrets>,
}

impl Ledger {
    pub fn app(&self, config: Settings, is_trusted: bool, meter: &Arc<Meter>) -> App {
        App {
            tenant: self.account.sandbox.clone(),
            log: self.log.clone(),
            usage: self.usage.clone(),
            meter: meter.clone(),
            config,
            is_trusted,
            venue: None,
            files: None,
            data: None,
            announce: None,
        }
    }
}

/// A tenant under its present terms.
#[derive(Clone)]
pub(crate) struct Tenant {
    pub account: Arc<Account>,
    /// What the operator has set for this tenant alone.
    pub own: Arc<toml::Table>,
    pub terms: Arc<Terms>,
}

impl Tenant {
    /// Puts the terms into force.
    pub fn apply(&self, name: &str, store: Option<&Store>) {
        let (account, terms) = (&self.account, &self.terms);
        account.sandbox.set_terms(terms.share, terms.ceilings());
        account.sandbox.memory.set_cap(terms.memory.as_u64());
        account.requests.set_cap(terms.requests.into());
        account.connections.set_cap(terms.connections.into());
        account.networks.store(terms.networks.clone().into());
        store.inspect(|store| store.set_data_budget(name, terms.data.as_u64(), terms.apps.into()));
        account.volume.set_rate(terms.log.as_u64());
    }
}
