//! What every version of every app is built on, and what the operator puts around it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_client::Client;
use hostler_core::{Cause, Handler};
use hostler_realtime::Venue;
use hostler_sandbox::{App, Sandbox};
use hostler_store::Rights;

use crate::builtin::Kit;
use crate::chain::{self, Cast, Chain, Codes};
use crate::config::{Disk, ServerLayers};
use crate::egress::{Egress, Guard};
use crate::manifest::{Layer, names};
use crate::tenants::door::Door;
use crate::tenants::{Estate, Ledger};
use crate::vitals::Vitals;
use crate::{Config, Natives, Problem, Terms, router};

pub(crate) struct Stage {
    pub sandbox: Sandbox,
    pub natives: Natives,
    pub estate: Estate,
    /// The server's own, on the operator's account.
    pub ledger: Ledger,
    pub vitals: Arc<Vitals>,
}

/// The part of the operator's file that a reload changes for every app.
pub(crate) struct Shell {
    parts: ServerLayers,
    codes: Codes,
    kit: Kit,
    pub domain: String,
    /// The terms that all tenants have.
    pub terms: toml::Table,
    /// Answers for hosts that no app has.
    pub nobody: Handler,
}

impl Shell {
    pub async fn build(stage: &Stage, config: &mut Config) -> Result<Self, Problem> {
        let domain = names::domain(&config.domain).ok_or_else(|| {
            config
                .blame(&config.domain, "`domain` is not a host name")
                .remedy(r#"write one such as "apps.example""#)
        })?;
        if config.tenants.contains_key("hosts") {
            let problem = config.blame("hosts", "all tenants cannot have the same `hosts`");
            return Err(problem.remedy("grant them to one, with `hostler tenants set NAME hosts=…`"));
        }
        let parts = config.take_layers()?;
        let codes =
            chain::compile(&stage.sandbox, &stage.ledger.account.sandbox, &parts.components, &Disk).await?;
        let nobody = router::refusal(Cause::NotFound);
        let client = Client::new(Default::default(), Guard::new(stage, &stage.ledger.account, Rights::Local));
        let kit = Kit::new(stage, &stage.ledger, client.handler(), None);
        let mut shell = Self { parts, codes, kit, domain, terms: config.tenants.clone(), nobody };
        shell.cast(stage, &stage.ledger)?.warm().await?;
        shell.check(stage, &Terms::of("every tenant", &shell.terms, &toml::Table::new())?)?;
        shell.nobody = Door {
            inner: shell.wrap(stage, &stage.ledger, &[], shell.nothing())?,
            ledger: stage.ledger.clone(),
            id: None,
            health: Vec::new(),
            venue: Venue::new(&stage.ledger.hub, Default::default()),
            meters: [stage.vitals.meter.clone(), stage.vitals.meter.clone()],
            tracer: stage.vitals.tracer(),
        }
        .into();
        Ok(shell)
    }

    /// Refuses terms whose layers the server does not have.
    pub fn check(&self, stage: &Stage, terms: &Terms) -> Result<(), Problem> {
        self.wrap(stage, &stage.ledger, &terms.layers, self.nothing()).map(drop)
    }

    fn nothing(&self) -> Chain {
        Chain { handler: self.nobody.clone(), slots: 0 }
    }

    /// Puts the server's layers and then the tenant's around an app.
    pub fn wrap(
        &self,
        stage: &Stage,
        ledger: &Ledger,
        tenants: &[Arc<Layer>],
        inner: Chain,
    ) -> Result<Handler, Problem> {
        let cast = self.cast(stage, ledger)?;
        Ok(cast.wrap(&self.parts.layers, cast.wrap(tenants, inner)?)?.handler)
    }

    /// Each app gets its own instances, on its tenant's budget. They read the operator's `[config]` and write to the
    /// server's log, neither of which a tenant can see.
    fn cast<'a>(&'a self, stage: &'a Stage, ledger: &Ledger) -> Result<Cast<'a>, Problem> {
        let app = App {
            log: stage.ledger.log.clone(),
            ..ledger.app(self.parts.config.clone(), true, &stage.vitals.meter)
        };
        Cast::new(
            stage,
            &self.kit,
            app,
            &self.parts.components,
            &self.codes,
            &Egress::new(Guard::new(stage, &ledger.account, Rights::Local), &BTreeMap::new()),
        )
    }
}
