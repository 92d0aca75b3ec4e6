//! One version of an app: its manifest, built into an immutable stack.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hostler_core::metrics::Meter;
use hostler_core::{Charge, Handler};
use hostler_layers::files::Files as Assets;
use hostler_realtime::Venue;
use hostler_sandbox::{App, Shape};
use hostler_store::Rights;

use crate::builtin::{self, Api, Kit, Own, Sources};
use crate::chain::{self, Cast, Chain};
use crate::egress::{Egress, Guard};
use crate::manifest::{Kind, Manifest, Target};
use crate::router::Router;
use crate::stage::Stage;
use crate::tenants::{Account, Ledger};
use crate::{Files, Problem, Terms};

pub struct Version {
    pub manifest: Arc<Manifest>,
    /// What each component turned out to be.
    pub shapes: BTreeMap<String, Shape>,
    /// The operator deployed it, so of its tenant's terms only the budgets and the layers apply.
    pub(crate) is_trusted: bool,
    pub(crate) ledger: Ledger,
    /// Without the server's layers, which can change while the version stays.
    pub(crate) chain: Chain,
    pub(crate) venue: Arc<Venue>,
    pub(crate) meter: Arc<Meter>,
    /// Once it is stored.
    pub(crate) number: OnceLock<u32>,
    _memory: Vec<Charge>,
}

impl Version {
    /// A request meets, in this order: the server's layers, the tenant's, the app's, the router, its groups' layers, its route's
    /// layers, and the handler. The first three come before the router so that they can rewrite, and answer preflights.
    ///
    /// `terms` bind it if it has only its tenant's rights.
    pub(crate) async fn build(
        stage: &Stage,
        ledger: &Ledger,
        (rights, terms): (Rights, &Terms),
        manifest: Manifest,
        files: &dyn Files,
    ) -> Result<Arc<Self>, Problem> {
        let manifest = Arc::new(manifest);
        let (assets, folders, memory) = read_assets(&manifest, files, &ledger.account)?;
        let codes =
            chain::compile(&stage.sandbox, &ledger.account.sandbox, &manifest.components, files).await?;
        let shapes = codes.iter().map(|(name, code)| (name.clone(), code.shape.clone())).collect();
        let is_trusted = rights != Rights::Tenant;
        if !is_trusted {
            terms.permit(&manifest, &shapes)?;
        }
        if let Some(data) = &ledger.data {
            data.load_secrets().await?;
        }
        builtin::make_keys(&manifest, ledger).await?;
        let paths = manifest.routes.iter().map(|route| route.path.clone());
        let meter = Arc::new(Meter::new(paths, &ledger.account.sandbox.memory));
        let venue = Venue::new(&ledger.hub, manifest.sockets.clone());
        let board = ledger.board.clone();
        let app = App {
            venue: Some(venue.clone()),
            files: Some(Arc::new(move |path, request| assets.reply(path, request))),
            data: ledger.data.clone().map(|data| data as _),
            announce: Some(Arc::new(move |change| board.announce(change))),
            ..ledger.app(manifest.config.clone(), is_trusted, &meter)
        };
        let egress = Egress::new(Guard::new(stage, &ledger.account, rights), &manifest.upstreams);
        let routes = Arc::<OnceLock<_>>::default();
        let own = Own { id: manifest.id(), is_trusted, folders, router: routes.clone() };
        let kit = Kit::new(stage, ledger, egress.direct.clone(), Some(own));
        let cast = Cast::new(stage, &kit, app, &manifest.components, &codes, &egress)?;
        egress.build(&cast, files, &ledger.secrets)?;

        let sources = Sources {
            manifest: manifest.clone(),
            profiles: cast.warm().await?,
            guests: cast.guests.clone(),
            setting: kit.setting.clone(),
            ledger: ledger.clone(),
            venue: venue.clone(),
            vitals: stage.vitals.clone(),
            is_trusted,
        };
        let api = Api::build(sources).await?;
        *kit.api.lock() = api;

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
            let target = match route.target.kind {
                Kind::Proxy => egress.proxy(&route.target, &venue, &ledger.log)?,
                Kind::Static => Chain { handler: kit.folder(route)?, slots: 0 },
                _ => cast.handler(&route.target)?,
            };
            router.add(route, meter.number(&route.path), &counted(cast.wrap(&route.layers, target)?))?;
        }
        let router = Arc::new(router);
        routes.get_or_init(|| Arc::downgrade(&router));
        let routed = Chain { handler: Handler::from_fn(move |request| router.route(request)), slots };
        let chain = cast.wrap(&manifest.layers, routed)?;
        let mut api = std::mem::take(&mut *kit.api.lock());
        let chain = api.finish(chain);
        api.memory.push(memory);
        cast.listeners().for_each(|listener| venue.enrol(&listener));
        drop(egress);
        Ok(Arc::new(Self {
            manifest,
            shapes,
            is_trusted,
            ledger: ledger.clone(),
            chain,
            venue,
            meter,
            number: OnceLock::new(),
            _memory: api.memory,
        }))
    }
}

type Folders = BTreeMap<String, Arc<Assets>>;

/// The files that guests may reply with, and apart from them each `static` folder's, which a layer may be guarding.
fn read_assets(
    manifest: &Manifest,
    files: &dyn Files,
    account: &Account,
) -> Result<(Assets, Folders, Charge), Problem> {
    let (mut all, mut bytes) = (BTreeMap::new(), manifest.footprint());
    for (path, content) in manifest.read_files(files)? {
        bytes += content.len() as u64;
        all.insert(path.clone(), (files.digest(&path, &content), content));
    }
    let below = |folder: &String| {
        all.get_key_value(folder).into_iter().chain(all.range(format!("{folder}/")..format!("{folder}0")))
    };
    let entries = manifest.files.keys().chain(manifest.folders().into_keys()).flat_map(below);
    let memory = account.charge(bytes + entries.map(|(path, _)| path.len() as u64 + 512).sum::<u64>())?;
    let entry = |(path, (digest, content)): (&String, &(String, bytes::Bytes))| {
        (path.clone(), digest.clone(), content.clone())
    };
    let folders = manifest
        .folders()
        .into_keys()
        .map(|folder| (folder.clone(), Arc::new(below(folder).map(entry).collect())));
    Ok((manifest.files.keys().flat_map(below).map(entry).collect(), folders.collect(), memory))
}
