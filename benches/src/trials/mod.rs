//! Cases that hold Hostler to a bound of its own, with no peer.

mod admin;
mod apps;
mod fleet;
mod idle;
mod latency;
mod memory;
mod middleware;
mod operator;
mod pair;
mod rollback;
mod save;
mod spinners;
mod statements;
mod tenants;

use std::fmt;

use anyhow::Result;

use self::Bound::{AtLeast, Under};
pub use self::apps::{FULL_SIZE, SharedFleet};
pub use self::idle::FULL_CROWD;
use crate::language::Language;
use crate::load::Tally;
use crate::measure::Plan;
use crate::rig::Rig;
use crate::stats::Spread;
use crate::workload::Protocol::{self, H1, H2, H3};

#[derive(Clone, Copy)]
pub enum Trial {
    Memory(Protocol),
    /// With a response of this many KiB.
    Middleware(usize),
    SocketsIdle,
    DeployLatency,
    DeployRollback,
    FleetStatements,
    TenantsShare,
    TenantsLatency,
    TenantsLimits,
    Save(Language),
    AppsFootprint,
    AppsWake,
    AppsRouting,
}

/// What a trial's figure means, and where it has to stay.
pub struct Target {
    pub figure: &'static str,
    /// `None` for a figure that only informs.
    pub bound: Option<Bound>,
    pub unit: &'static str,
}

#[derive(Clone, Copy)]
pub enum Bound {
    Under(f64),
    AtLeast(f64),
}

impl Bound {
    pub fn admits(self, figure: f64) -> bool {
        match self {
            Under(bound) => figure < bound,
            AtLeast(bound) => figure >= bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Under(bound) => write!(f, "under {bound}"),
            AtLeast(bound) => write!(f, "at least {bound}"),
        }
    }
}

pub struct Finding {
    pub figure: Spread,
    /// False if the conditions of the target did not hold. The details say why.
    pub conclusive: bool,
    pub details: String,
    /// One for each run of a load generator.
    pub tallies: Vec<Tally>,
}

impl Trial {
    /// The `apps` cases come last, because their server stays. The first of them sees it as it was deployed.
    pub const ALL: [Self; 20] = [
        Self::Memory(H1),
        Self::Memory(H2),
        Self::Memory(H3),
        Self::Middleware(0),
        Self::Middleware(100),
        Self::SocketsIdle,
        Self::DeployLatency,
        Self::DeployRollback,
        Self::FleetStatements,
        Self::TenantsShare,
        Self::TenantsLatency,
        Self::TenantsLimits,
        Self::Save(Language::Rust),
        Self::Save(Language::Js),
        Self::Save(Language::Python),
        Self::Save(Language::Go),
        Self::Save(Language::C),
        Self::AppsFootprint,
        Self::AppsWake,
        Self::AppsRouting,
    ];

    /// Suite, protocol and workload, each empty where there is no choice.
    pub fn words(self) -> [&'static str; 3] {
        match self {
            Self::Memory(protocol) => ["memory", protocol.name(), ""],
            Self::Middleware(kib) => ["middleware", "", if kib == 0 { "0k" } else { "100k" }],
            Self::SocketsIdle => ["sockets", "", "idle"],
            Self::DeployLatency => ["deploy", "", "latency"],
            Self::DeployRollback => ["deploy", "", "rollback"],
            Self::FleetStatements => ["fleet", "", "statements"],
            Self::TenantsShare => ["tenants", "", "share"],
            Self::TenantsLatency => ["tenants", "", "latency"],
            Self::TenantsLimits => ["tenants", "", "limits"],
            Self::Save(language) => ["languages", "", language.name()],
            Self::AppsFootprint => ["apps", "", "footprint"],
            Self::AppsWake => ["apps", "", "wake"],
            Self::AppsRouting => ["apps", "", "routing"],
        }
    }

    pub fn target(self) -> Target {
        let (figure, bound, unit) = match self {
            Self::Memory(_) => ("growth of peak RSS", Under(32.0), " MiB"),
            Self::Middleware(_) => ("added CPU ÷ a small request on bare hyper", Under(33.4), "%"),
            Self::SocketsIdle => ("growth of RSS per socket", Under(20.0), " KiB"),
            Self::DeployLatency => ("p99 with deploys ÷ without", Under(2.0), "×"),
            Self::DeployRollback => ("rollback ÷ first deploy", Under(10.0), "%"),
            Self::FleetStatements => ("database statements under load ÷ at rest", Under(1.6), "×"),
            Self::TenantsShare => ("throughput beside spinners ÷ solo", AtLeast(40.0), "%"),
            Self::TenantsLatency => ("p99 beside spinners", Under(3.0), " ms"),
            Self::TenantsLimits => ("CPU with default limits ÷ raised", Under(1.1), "×"),
            Self::Save(_) => {
                return Target { figure: "from a save to the new answer", bound: None, unit: " s" };
            }
            Self::AppsFootprint => ("peak RSS", Under(1024.0), " MiB"),
            Self::AppsWake => ("first request after unloading ÷ warm", Under(40.0), "×"),
            Self::AppsRouting => ("CPU among all apps ÷ with one", Under(1.1), "×"),
        };
        Target { figure, bound: Some(bound), unit }
    }

    pub async fn run(self, rig: &Rig, plan: &Plan, fleet: &mut SharedFleet) -> Result<Finding> {
        match self {
            Self::Memory(protocol) => memory::run(protocol, rig, plan).await,
            Self::Middleware(kib) => middleware::run(kib, rig, plan).await,
            Self::SocketsIdle => idle::run(rig, plan).await,
            Self::DeployLatency => latency::run(rig, plan).await,
            Self::DeployRollback => rollback::run(rig, plan).await,
            Self::FleetStatements => statements::run(rig, plan).await,
            Self::TenantsShare => tenants::share(rig, plan).await,
            Self::TenantsLatency => tenants::latency(rig, plan).await,
            Self::TenantsLimits => tenants::limits(rig, plan).await,
            Self::Save(language) => save::run(language, rig, plan).await,
            Self::AppsFootprint => apps::footprint(fleet.get(rig, plan).await?),
            Self::AppsWake => apps::wake(fleet.get(rig, plan).await?, rig).await,
            Self::AppsRouting => apps::routing(fleet.get(rig, plan).await?, rig, plan).await,
        }
    }
}

fn over<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> Spread {
    Spread::of(rounds.iter().map(figure)).expect("a case has a round")
}
