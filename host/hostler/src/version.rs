//! One version of an app: its manifest, built into an immutable stack.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::{Charge, Handler};
use hostler_sandbox::Shape;

use crate::chain::{self, Cast, Chain};
use crate::manifest::{Manifest, Target};
use crate::router::Router;
use crate::stage::Stage;
use crate::tenants::Ledger;
use crate::{Files, Problem, Terms};

pub struct Version {
    pub manifest: Manifest,
    /// What each component turned out to be.
    pub shapes: BTreeMap<String, Shape>,
    /// The operator deployed it, so of its tenant's terms only the budgets and the layers apply.
    pub(crate) is_trusted: bool,
    pub(crate) ledger: Ledger,
    /// Without the server's layers, which can change while the version stays.
    pub(crate) chain: Chain,
    _memory: Charge,
}

impl Version {
    /// A request meets, in this order: the server's layers, the tenant's, the app's, the router, its groups' layers, its route's
    /// layers, and the handler. The first three come before the router so that they can rewrite, and answer preflights.
    ///
    /// `terms` are those that bind it, and `None` for the operator.
    pub(crate) async fn build(
        stage: &Stage,
        ledger: &Ledger,
        terms: Option<&Terms>,
        manifest: Manifest,
        files: &dyn Files,
    ) -> Result<Arc<Self>, Problem> {
        let memory = ledger.account.charge(manifest.footprint())?;
        let codes =
            chain::compile(&stage.sandbox, &ledger.account.sandbox, &manifest.components, files).await?;
        let shapes = codes.iter().map(|(name, code)| (name.clone(), code.shape.clone())).collect();
        terms.map(|terms| terms.permit(&manifest, &shapes)).transpose()?;
        let is_trusted = terms.is_none();
        let app = ledger.app(manifest.config.clone(), is_trusted);
        let cast = Cast::new(&stage.sandbox, &stage.natives, app, &manifest.components, &codes)?;

        let mut slots = 0;
        let mut counted = |chain: Chain| {
            slots = slots.max(chain.slots);
            chain.handler
        };
        let mut fallback = |target: &Option<Target>| {
            target.as_ref().map(|target| cast.handler(target).map(&mut counted)).transpose()
        };
        let mut router = Router::new(fallback(&manifest.not_found)?, fallback(&manifest.method_not_allowed)?);
        for route in &manifest.routes {
            router.add(route, &counted(cast.wrap(&route.layers, cast.handler(&route.target)?)?))?;
        }
        let routed = Chain { handler: Handler::from_fn(move |request| router.route(request)), slots };
        let chain = cast.wrap(&manifest.layers, routed)?;
        cast.warm().await?;
        Ok(Arc::new(Self { manifest, shapes, is_trusted, ledger: ledger.clone(), chain, _memory: memory }))
    }
}
