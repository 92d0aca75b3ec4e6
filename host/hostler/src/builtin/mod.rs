//! Hostler's own handlers and layers, by the names that manifests use.

mod api;
mod handlers;
mod layers;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};

use hostler_core::{Around, Cause, Failure, Handler};
use hostler_layers::Setting;
use hostler_layers::files::Files;
use parking_lot::Mutex;

pub use self::api::{Api, Sources};
pub use self::handlers::{DOCUMENTS, HEALTH, MAX_HEALTH_ROUTES, MCP};
pub use self::layers::{
    COOKIES, CORS, INBOUND_LAYERS, OUTBOUND_LAYERS, RATE_LIMIT, SCOPES, SESSION, TOKEN_LAYERS, VALIDATE,
    make_keys,
};
use crate::AppId;
use crate::router::Router;
use crate::stage::Stage;
use crate::tenants::Ledger;
use crate::vitals::Vitals;

/// What the built-in parts of one version are made from.
pub struct Kit {
    pub setting: Setting,
    vitals: Arc<Vitals>,
    /// `None` for the operator's layers, which stand around many apps.
    app: Option<Own>,
    /// Once the guests have described themselves.
    pub api: Mutex<Api>,
    /// By their options, so that routes with the same issuer share its keys and verdicts.
    verifiers: Mutex<HashMap<String, Around>>,
}

pub struct Own {
    pub id: AppId,
    pub is_trusted: bool,
    /// The files of each `static` folder.
    pub folders: BTreeMap<String, Arc<Files>>,
    /// Weak, since the router holds the handlers that call it.
    pub router: Arc<OnceLock<Weak<Router>>>,
}

impl Kit {
    pub fn new(stage: &Stage, ledger: &Ledger, client: Handler, app: Option<Own>) -> Self {
        let setting = Setting {
            owner: app.as_ref().map(|app| format!("{}/{}", app.id.tenant, app.id.name)).unwrap_or_default(),
            log: ledger.log.clone(),
            secrets: ledger.secrets.clone(),
            memory: ledger.account.sandbox.memory.clone(),
            chores: ledger.account.chores.clone(),
            client,
            https_port: stage.vitals.https_port.clone(),
            nodes: stage.vitals.nodes.clone(),
        };
        Self {
            setting,
            vitals: stage.vitals.clone(),
            app,
            api: Mutex::default(),
            verifiers: Mutex::default(),
        }
    }
}

impl Own {
    /// The version's routes, without the layers that come before the router.
    fn routes(&self) -> Handler {
        let router = self.router.clone();
        Handler::from_fn(move |request| match router.get().and_then(Weak::upgrade) {
            Some(router) => router.route(request),
            None => Failure::from(Cause::Overloaded).into(),
        })
    }
}
