//! The parts that are made from an app's operations: `validate`, the OpenAPI document and its pages, and MCP.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::mcp::Provider;
use hostler_core::{Around, Cause, Charge, Failure, Handler, Request};
use hostler_layers::Setting;
use hostler_layers::api::openapi::Document;
use hostler_layers::api::{Compiler, Rules};
use hostler_layers::mcp::{self, Endpoint, Menu, oauth};
use hostler_realtime::Venue;
use hostler_sandbox::{Guest, Profile};
use tower::Layer;

use super::{DOCUMENTS, MCP, VALIDATE};
use crate::Problem;
use crate::catalogue::{Catalogue, Index, guards};
use crate::chain::Chain;
use crate::manifest::{Manifest, Route, Target};
use crate::tenants::Ledger;
use crate::vitals::Vitals;

/// Each has lists of its own.
const MAX_ENDPOINTS: usize = 16;

/// Only what the manifest uses is made.
#[derive(Default)]
pub struct Api {
    index: Arc<Index>,
    /// For each operation.
    rules: Arc<[Option<Arc<Rules>>]>,
    document: Option<Document>,
    /// By the address of each `mcp` route's target.
    endpoints: BTreeMap<usize, Chain>,
    metadata: Option<Around>,
    pub memory: Vec<Charge>,
}

pub struct Sources {
    pub manifest: Arc<Manifest>,
    pub profiles: BTreeMap<String, Profile>,
    pub guests: BTreeMap<String, Arc<Guest>>,
    pub setting: Setting,
    pub ledger: Ledger,
    pub venue: Arc<Venue>,
    pub vitals: Arc<Vitals>,
    pub is_trusted: bool,
}

impl Api {
    /// Off the workers, since schemas take time to compile.
    pub async fn build(sources: Sources) -> Result<Self, Problem> {
        let uses = |name| sources.manifest.targets().any(|target| target.is_builtin(name));
        let (validates, is_documented) = (uses(VALIDATE), DOCUMENTS.into_iter().any(uses));
        if let Some(route) =
            sources.manifest.routes.iter().find(|route| route.tools.is_some()).filter(|_| !uses(MCP))
        {
            return Err(route
                .place
                .problem("this route is a tool, and the app has no MCP endpoint")
                .remedy(r#"add { path = "/mcp", builtin = "mcp" }"#));
        }
        if !(validates || is_documented || uses(MCP)) {
            return Ok(Self::default());
        }
        tokio::task::spawn_blocking(move || sources.build(validates, is_documented))
            .await
            .map_err(Problem::of)?
    }

    pub fn find_rules(&self) -> impl Fn(&Request) -> Option<Arc<Rules>> + use<> {
        let (index, rules) = (self.index.clone(), self.rules.clone());
        move |request| rules.get(index.find(request)?)?.clone()
    }

    pub fn document(&self, target: &Target) -> Result<Document, Problem> {
        self.document.clone().ok_or_else(|| target.refuse("it belongs to a route"))
    }

    pub fn endpoint(&self, target: &Target) -> Result<Chain, Problem> {
        self.endpoints
            .get(&std::ptr::from_ref(target).addr())
            .cloned()
            .ok_or_else(|| target.refuse("it belongs to a route"))
    }

    /// Puts the OAuth metadata outside the app's layers.
    pub fn finish(&self, Chain { handler, slots }: Chain) -> Chain {
        Chain { handler: self.metadata.iter().fold(handler, |handler, layer| layer.layer(handler)), slots }
    }
}

impl Sources {
    fn build(&self, validates: bool, is_documented: bool) -> Result<Api, Problem> {
        let (manifest, mut api, mut compiler) =
            (&*self.manifest, Api::default(), Compiler::new(&self.setting));
        let mut catalogue = Catalogue::new(manifest, &self.profiles)?;
        api.index = std::mem::take(&mut catalogue.index).into();
        if validates {
            api.rules = rules(&catalogue, manifest, &mut compiler)?;
        }
        if is_documented {
            let document =
                Document::new(&manifest.name, &manifest.info, &catalogue.operations, &catalogue.schemas);
            let document = document.map_err(|why| manifest.place.problem(why))?;
            api.memory.push(self.ledger.account.charge(document.bytes())?);
            api.document = Some(document);
        }
        let mut resources = Vec::new();
        for route in manifest.routes.iter().filter(|route| route.target.is_builtin(MCP)) {
            if api.endpoints.len() >= MAX_ENDPOINTS {
                return Err(route.place.problem(format!("an app may have {MAX_ENDPOINTS} MCP endpoints")));
            }
            let (endpoint, slots) = self.endpoint(route, &catalogue, &mut api, &mut compiler)?;
            let layers = manifest.layers.iter().chain(&route.layers).filter(|layer| layer.checks_tokens());
            let mut issuers = endpoint.options.authorization_servers.clone();
            if issuers.is_empty() {
                issuers.extend(
                    layers.filter_map(|layer| layer.options.get("issuer")?.as_str()).map(String::from),
                );
            }
            let scopes = guards(manifest, route)?.scopes;
            resources.extend((!issuers.is_empty()).then(|| oauth::Resource {
                path: route.path.clone(),
                issuers,
                scopes,
            }));
            api.endpoints
                .insert(std::ptr::from_ref(&route.target).addr(), Chain { handler: endpoint.into(), slots });
        }
        api.metadata = (!resources.is_empty()).then(|| oauth::layer(resources));
        Ok(api)
    }

    /// With the slots that one of its guests can need.
    fn endpoint(
        &self,
        route: &Route,
        catalogue: &Catalogue,
        api: &mut Api,
        compiler: &mut Compiler,
    ) -> Result<(Endpoint, u32), Problem> {
        let (manifest, options) = (&*self.manifest, route.target.options::<mcp::Options>()?);
        let offering = || {
            self.profiles.iter().filter(|(_, profile)| profile.offer.is_some()).map(|(name, _)| name.clone())
        };
        let (mut menu, mut slots) = (Menu::default(), 0);
        for name in options.components.clone().unwrap_or_else(|| offering().collect()) {
            let offer = self.profiles.get(&name).and_then(|profile| profile.offer.as_deref());
            let (offer, guest) = offer.zip(self.guests.get(&name)).ok_or_else(|| {
                route.target.refuse(format!("no component named {name:?} exports hostler:http/mcp"))
            })?;
            slots = slots.max(guest.code().weight);
            menu.add_guest(offer, &(guest.clone() as Arc<dyn Provider>), compiler)
                .map_err(|why| route.target.refuse(format!("{name}: {why}")))?;
        }
        for (number, (operation, entry)) in catalogue.operations.iter().zip(&catalogue.entries).enumerate() {
            if entry.is_tool && options.routes != Some(false) {
                let (index, vitals, id) = (api.index.clone(), self.vitals.clone(), manifest.id());
                // An argument can spell the path of another route, which may not be a tool.
                let app = Handler::from_fn(move |request| match index.find(&request) == Some(number) {
                    true => vitals.send(&id, request),
                    false => Failure::from(Cause::NotFound).into(),
                });
                menu.add_route(operation, &catalogue.schemas, app)
                    .map_err(|why| entry.place.problem(format!("{}: {why}", operation.name)))?;
            }
        }
        api.memory.push(self.ledger.account.charge(menu.close())?);
        let (venue, info) = (self.venue.clone(), &manifest.info);
        let endpoint = Endpoint {
            options,
            menu,
            name: manifest.name.clone(),
            version: info.version.clone().unwrap_or("1".into()),
            board: self.ledger.board.clone(),
            admit: Box::new(move |exchange| venue.admit_tunnel(exchange)),
            takes_any_host: self.is_trusted && manifest.hosts.is_empty(),
            setting: self.setting.clone(),
        };
        Ok((endpoint, slots))
    }
}

fn rules(
    catalogue: &Catalogue,
    manifest: &Manifest,
    compiler: &mut Compiler,
) -> Result<Arc<[Option<Arc<Rules>>]>, Problem> {
    let mut all = Vec::new();
    for (operation, entry) in catalogue.operations.iter().zip(&catalogue.entries) {
        let rules = operation
            .guards
            .validates
            .then(|| Rules::new(operation, &catalogue.schemas, compiler))
            .transpose();
        all.push(
            rules
                .map_err(|why| entry.place.problem(format!("{}: {why}", operation.name)))?
                .flatten()
                .map(Arc::new),
        );
    }
    let is_idle = all.iter().all(Option::is_none);
    match manifest.targets().find(|target| is_idle && target.is_builtin(VALIDATE)) {
        Some(layer) => Err(layer
            .refuse("no route behind it has a schema")
            .remedy("add `describe` to a route, or export a description from its component")),
        None => Ok(all.into()),
    }
}
