//! Cases that hold Hostler to a bound of its own, with no peer.

mod latency;
mod memory;
mod operator;
mod rollback;

use anyhow::Result;

use crate::load::Tally;
use crate::measure::Plan;
use crate::rig::Rig;
use crate::stats::Spread;
use crate::workload::Protocol::{self, H1, H2, H3};

#[derive(Clone, Copy)]
pub enum Trial {
    Memory(Protocol),
    DeployLatency,
    DeployRollback,
}

/// What a trial's figure means, and what it has to stay under.
pub struct Target {
    pub figure: &'static str,
    pub bound: f64,
    pub unit: &'static str,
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
    pub const ALL: [Self; 5] =
        [Self::Memory(H1), Self::Memory(H2), Self::Memory(H3), Self::DeployLatency, Self::DeployRollback];

    /// Suite, protocol and workload, each empty where there is no choice.
    pub fn words(self) -> [&'static str; 3] {
        match self {
            Self::Memory(protocol) => ["memory", protocol.name(), ""],
            Self::DeployLatency => ["deploy", "", "latency"],
            Self::DeployRollback => ["deploy", "", "rollback"],
        }
    }

    pub fn target(self) -> Target {
        let (figure, bound, unit) = match self {
            Self::Memory(_) => ("growth of peak RSS", 32.0, " MiB"),
            Self::DeployLatency => ("p99 with deploys ÷ without", 2.0, "×"),
            Self::DeployRollback => ("rollback ÷ first deploy", 10.0, "%"),
        };
        Target { figure, bound, unit }
    }

    pub async fn run(self, rig: &Rig, plan: &Plan) -> Result<Finding> {
        match self {
            Self::Memory(protocol) => memory::run(protocol, rig, plan).await,
            Self::DeployLatency => latency::run(rig, plan).await,
            Self::DeployRollback => rollback::run(rig, plan).await,
        }
    }
}

fn over<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> Spread {
    Spread::of(rounds.iter().map(figure)).expect("a case has a round")
}
