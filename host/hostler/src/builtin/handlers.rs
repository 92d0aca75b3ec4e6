//! The handlers that `builtin` and `static` name.

use hostler_core::{Handler, at_once};
use hostler_layers::api::pages;
use hostler_layers::probes::{Ready, healthy};
use hostler_layers::site::Static;
use hostler_layers::telemetry::prometheus;
use serde::Deserialize;

use super::{Kit, Own};
use crate::Problem;
use crate::chain::Chain;
use crate::manifest::{Route, Target};
use crate::vitals::Scope;

pub const MCP: &str = "mcp";
pub const DOCUMENTS: [&str; 3] = ["openapi", "swagger-ui", "redoc"];
pub const HEALTH: &str = "health";
/// So many of an app's health routes answer while it is overloaded. Every request is compared with them.
pub const MAX_HEALTH_ROUTES: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Metrics {
    /// Every app's and the pool's, and not only this app's.
    #[serde(default)]
    server: bool,
}

impl Kit {
    fn own(&self, target: &Target) -> Result<&Own, Problem> {
        self.app.as_ref().ok_or_else(|| target.refuse("it belongs to one app"))
    }

    pub fn handler(&self, target: &Target) -> Result<Chain, Problem> {
        if target.name == MCP {
            return self.api.lock().endpoint(target);
        }
        Ok(Chain { handler: self.plain_handler(target)?, slots: 0 })
    }

    fn plain_handler(&self, target: &Target) -> Result<Handler, Problem> {
        let document = || target.options().and_then(|Nothing {}| self.api.lock().document(target));
        let (app, vitals) = (self.own(target)?, self.vitals.clone());
        match &*target.name {
            HEALTH => target.options().map(|Nothing {}| Handler::from_fn(|_| at_once(healthy()))),
            "ready" => target
                .options::<Ready>()?
                .build(move || vitals.is_leaving(), app.routes())
                .map_err(|why| target.refuse(why)),
            "metrics" => {
                let scope = match target.options::<Metrics>()?.server {
                    false => Scope::App(app.id.clone()),
                    true if app.is_trusted => Scope::Server,
                    true => {
                        return Err(target
                            .refuse("only the operator reads the server's")
                            .remedy("remove `server`"));
                    }
                };
                let (chores, memory) = (self.setting.chores.clone(), self.setting.memory.clone());
                Ok(Handler::from_fn(move |_| {
                    let (vitals, scope) = (vitals.clone(), scope.clone());
                    Box::pin(prometheus::scrape(move || vitals.read(&scope), chores.clone(), memory.clone()))
                }))
            }
            "openapi" => {
                document().map(|document| Handler::from_fn(move |request| at_once(document.reply(&request))))
            }
            "swagger-ui" => Ok(pages::page(pages::SWAGGER_UI, document()?)),
            "redoc" => Ok(pages::page(pages::REDOC, document()?)),
            name => Err(target.place.problem(format!("no built-in handler is named {name:?}")).remedy(
                r#"there are "health", "ready", "metrics", "openapi", "swagger-ui", "redoc" and "mcp""#,
            )),
        }
    }

    pub fn folder(&self, route: &Route) -> Result<Handler, Problem> {
        let target = &route.target;
        let files = self.own(target)?.folders.get(&target.name).cloned().unwrap_or_default();
        let has_wildcard = route.patterns.iter().all(|pattern| pattern.has_wildcard());
        target.options::<Static>()?.build(files, &target.name, has_wildcard).map_err(|why| target.refuse(why))
    }
}
