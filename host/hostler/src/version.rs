//! One version of an app: its manifest, built into an immutable stack.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::Handler;
use hostler_sandbox::{App, Shape};

use crate::chain::{self, Cast, Chain};
use crate::manifest::{Manifest, Target};
use crate::router::Router;
use crate::stage::Stage;
use crate::{Files, Problem};

pub struct Version {
    pub manifest: Manifest,
    /// What each component turned out to be.
    pub shapes: BTreeMap<String, Shape>,
    pub(crate) app: App,
    /// Without the server's layers, which can change while the version stays.
    pub(crate) chain: Chain,
}

impl Version {
    /// A request meets, in this order: the server's layers, the app's, the router, its groups' layers, its route's
    /// layers, and the handler. The first two come before the router so that they can rewrite, and answer preflights.
    pub(crate) async fn build(
        stage: &Stage,
        app: &App,
        manifest: Manifest,
        files: &dyn Files,
    ) -> Result<Arc<Self>, Problem> {
        let codes = chain::compile(&stage.sandbox, &manifest.components, files).await?;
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

        let shapes = codes.iter().map(|(name, code)| (name.clone(), code.shape.clone())).collect();
        Ok(Arc::new(Self { manifest, shapes, app: app.clone(), chain }))
    }
}
