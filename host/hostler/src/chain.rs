//! Turns the names in a manifest into guests, and guests and layers into one handler.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use hostler_core::Handler;
use hostler_core::realtime::Listener;
use hostler_sandbox::{App, Code, Guest, Placement, Profile, Sandbox, Tenant};
use tower::Layer as _;

use crate::builtin::{INBOUND_LAYERS, Kit};
use crate::egress::Egress;
use crate::manifest::{Component, Kind, Layer, Target};
use crate::problem::list;
use crate::stage::Stage;
use crate::{Files, Natives, Problem};

pub(crate) type Codes = BTreeMap<String, Arc<Code>>;

/// Each layer of wasm is a level of nested fibers.
const MAX_SLOTS: u32 = 64;

pub(crate) async fn compile(
    sandbox: &Sandbox,
    tenant: &Arc<Tenant>,
    components: &BTreeMap<String, Component>,
    files: &dyn Files,
) -> Result<Codes, Problem> {
    let load = async |component: &Component| {
        let code = sandbox.load(component.read(files)?, tenant, files.refetch()).await;
        let code = code.map_err(|error| component.place.blame(&files.name(&component.wasm), error))?;
        Ok::<_, Problem>((component.wasm.clone(), code))
    };
    // Components that name the same file share one compile.
    let distinct = BTreeMap::from_iter(components.values().map(|component| (&component.wasm, component)));
    let loads: Vec<_> = distinct.into_values().map(|component| load(component).boxed()).collect();
    let codes = BTreeMap::from_iter(try_join_all(loads).await?);
    Ok(components.iter().map(|(name, component)| (name.clone(), codes[&component.wasm].clone())).collect())
}

/// A handler, and the most slots that one request to it can need.
#[derive(Clone)]
pub(crate) struct Chain {
    pub handler: Handler,
    pub slots: u32,
}

/// All that the names of one manifest can stand for.
pub(crate) struct Cast<'a> {
    sandbox: &'a Sandbox,
    natives: &'a Natives,
    kit: &'a Kit,
    components: &'a BTreeMap<String, Component>,
    pub guests: BTreeMap<String, Arc<Guest>>,
}

impl<'a> Cast<'a> {
    pub fn new(
        Stage { sandbox, natives, .. }: &'a Stage,
        kit: &'a Kit,
        app: App,
        components: &'a BTreeMap<String, Component>,
        codes: &Codes,
        egress: &Egress,
    ) -> Result<Self, Problem> {
        let app = Arc::new(app);
        let guest = |((name, component), code): ((&String, &Component), &Arc<Code>)| {
            let guest = Guest::new(
                sandbox,
                &app,
                name,
                code.clone(),
                component.options.clone(),
                egress.of(name, component)?,
            );
            Ok((name.clone(), guest.map_err(|error| component.reuse_place.blame(name, error))?))
        };
        let guests = components.iter().zip(codes.values()).map(guest).collect::<Result<_, Problem>>()?;
        Ok(Self { sandbox, natives, kit, components, guests })
    }

    pub async fn warm(&self) -> Result<BTreeMap<String, Profile>, Problem> {
        let mut profiles = BTreeMap::new();
        for ((name, guest), component) in self.guests.iter().zip(self.components.values()) {
            profiles.insert(
                name.clone(),
                guest.warm().await.map_err(|error| component.place.blame(name, error))?,
            );
        }
        Ok(profiles)
    }

    pub fn listeners(&self) -> impl Iterator<Item = Arc<dyn Listener>> {
        self.guests.values().filter_map(Guest::listener)
    }

    pub fn handler(&self, target: &Target) -> Result<Chain, Problem> {
        match target.kind {
            Kind::Native => {
                return Ok(Chain {
                    handler: native(&self.natives.services, "service", target)?.clone(),
                    slots: 0,
                });
            }
            Kind::Builtin => return self.kit.handler(target),
            _ => {}
        }
        let guest = self.guest(target)?;
        let handler = guest
            .handler(target.settings.clone())
            .map_err(|error| target.place.blame(&target.name, error))?;
        self.fit(Chain { handler, slots: guest.code().weight }, target)
    }

    /// The first layer is the outermost.
    pub fn wrap(&self, layers: &[Arc<Layer>], inner: Chain) -> Result<Chain, Problem> {
        layers.iter().rev().try_fold(inner, |Chain { handler, slots }, layer| {
            match layer.kind {
                Kind::Native => {
                    return Ok(Chain {
                        handler: native(&self.natives.layers, "layer", layer)?(handler),
                        slots,
                    });
                }
                Kind::Builtin => return Ok(Chain { handler: self.kit.layer(layer, handler)?, slots }),
                _ => {}
            }
            let guest = self.guest(layer)?;
            let wrap = guest.layer(Placement { settings: layer.settings.clone(), behind: slots });
            let handler = wrap.map_err(|error| layer.place.blame(&layer.name, error))?.layer(handler);
            self.fit(Chain { handler, slots: slots + guest.code().weight }, layer)
        })
    }

    fn fit(&self, chain: Chain, outermost: &Target) -> Result<Chain, Problem> {
        let most = self.sandbox.slots().min(MAX_SLOTS);
        if chain.slots <= most {
            return Ok(chain);
        }
        let problem =
            format!("from here a request needs {} instances at once, and it may have {most}", chain.slots);
        Err(outermost
            .place
            .problem(problem)
            .remedy(format!("use fewer wasm layers; the limit is pool.instances, or {MAX_SLOTS}")))
    }

    fn guest(&self, target: &Target) -> Result<&Arc<Guest>, Problem> {
        self.guests.get(&target.name).ok_or_else(|| {
            let problem = target.place.problem(format!("no component is named {:?}", target.name));
            problem.remedy(format!("this app has {}", list(self.guests.keys())))
        })
    }
}

fn native<'a, T>(all: &'a BTreeMap<String, T>, kind: &str, target: &Target) -> Result<&'a T, Problem> {
    let found = all.get(&target.name).ok_or_else(|| {
        let problem = target.place.problem(format!("no native {kind} is named {:?}", target.name));
        let (key, own) = if kind == "layer" { ("component", INBOUND_LAYERS) } else { ("handler", &[][..]) };
        problem.remedy(format!(
            "this server has {}; for a wasm one write {key} = {:?}",
            list(all.keys().map(String::as_str).chain(own.iter().copied())),
            target.name
        ))
    })?;
    match target.settings.keys().next() {
        Some(key) => {
            Err(target.place.problem(format!("{:?} has no option `{key}`", target.name)).remedy("remove it"))
        }
        None => Ok(found),
    }
}
