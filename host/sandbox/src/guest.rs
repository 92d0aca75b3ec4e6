//! One component of one version of an app, and its places in that version's chains.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_core::data::Data;
use hostler_core::log::Log;
use hostler_core::mcp::Announce;
use hostler_core::metrics::Meter;
use hostler_core::realtime::{Listener, Venue};
use hostler_core::{Cause, Exchange, Failure, Handler, Response, Usage, within};
use parking_lot::RwLock;

use crate::code::Linked;
use crate::idle::Idle;
use crate::meter::metered;
use crate::{Code, GuestOptions, Limits, LoadError, Reuse, Role, Sandbox, Tenant, admission, call, wasi};

pub type Settings = Arc<BTreeMap<String, String>>;

/// What the guests of one version of an app share.
#[derive(Clone)]
pub struct App {
    pub tenant: Arc<Tenant>,
    pub log: Arc<Log>,
    pub usage: Arc<Usage>,
    pub meter: Arc<Meter>,
    pub config: Settings,
    /// The operator deployed it, so the tenant's ceilings do not apply.
    pub is_trusted: bool,
    /// The operator's layers have none of these.
    pub venue: Option<Arc<dyn Venue>>,
    pub files: Option<FileReply>,
    pub data: Option<Arc<dyn Data>>,
    pub announce: Option<Announce>,
}

/// What a component says of itself, in JSON.
pub struct Profile {
    pub description: Option<String>,
    pub offer: Option<String>,
}

/// Makes the reply for one of an app's files, from its path and the request's fields.
pub type FileReply = Arc<dyn Fn(&str, &http::HeaderMap) -> Response + Send + Sync>;

/// A component and its instances. Instances never leave their guest, so they never cross apps or versions.
pub struct Guest {
    pub(crate) sandbox: Sandbox,
    pub(crate) name: Arc<str>,
    pub(crate) code: Arc<Code>,
    pub(crate) options: GuestOptions,
    pub(crate) reuse: Reuse,
    pub(crate) outbound: Option<Handler>,
    pub(crate) app: Arc<App>,
    pub(crate) idle: Idle,
    /// While it has instances or has run lately.
    pub(crate) linked: RwLock<Option<Arc<Linked>>>,
    pub(crate) lobby: wasi::concurrent::Lobby,
}

/// Where a middleware stands in a chain.
#[derive(Clone, Default)]
pub struct Placement {
    pub settings: Settings,
    /// The most slots that the guests behind it can need for one request.
    pub behind: u32,
}

/// One use of a guest: as a handler, or as a middleware in front of `next`.
pub(crate) struct Site {
    pub guest: Arc<Guest>,
    pub settings: Settings,
    pub behind: u32,
    pub next: Option<Handler>,
}

impl App {
    pub(crate) fn data(&self) -> Result<&Arc<dyn Data>, Failure> {
        self.data
            .as_ref()
            .ok_or(Cause::Crashed.because("only an app on a server with a state folder has stored data"))
    }

    pub(crate) fn secret(&self, name: &str) -> Option<String> {
        self.data.as_ref()?.secrets().load().get(name).cloned()
    }
}

impl Guest {
    /// `outbound` gets the requests that it makes, and decides which may go.
    pub fn new(
        sandbox: &Sandbox,
        app: &Arc<App>,
        name: &str,
        code: Arc<Code>,
        options: GuestOptions,
        outbound: Option<Handler>,
    ) -> Result<Arc<Self>, LoadError> {
        let reuse = code.shape.reuse(options.reuse)?;
        let idle = Idle::new(if sandbox.0.options.alternate { 1 } else { app.tenant.gate.workers });
        let (sandbox, app, name) = (sandbox.clone(), app.clone(), name.into());
        Ok(Arc::new(Self {
            sandbox,
            name,
            code,
            options,
            reuse,
            outbound,
            app,
            idle,
            linked: RwLock::default(),
            lobby: Default::default(),
        }))
    }

    pub fn code(&self) -> &Code {
        &self.code
    }

    pub(crate) fn limits(&self) -> Limits {
        match self.app.is_trusted {
            true => self.options.limits,
            false => self.options.limits.under(*self.app.tenant.ceilings.lock()),
        }
    }

    pub fn handler(self: &Arc<Self>, settings: Settings) -> Result<Handler, LoadError> {
        self.code.shape.check_role(Role::Handler)?;
        Ok(Site { guest: self.clone(), settings, behind: 0, next: None }.into())
    }

    pub fn layer(self: &Arc<Self>, placement: Placement) -> Result<GuestLayer, LoadError> {
        self.code.shape.check_role(Role::Middleware)?;
        Ok(GuestLayer { guest: self.clone(), placement })
    }

    /// `None` if the component handles no events.
    pub fn listener(self: &Arc<Self>) -> Option<Arc<dyn Listener>> {
        self.code.shape.events.as_ref().map(|_| self.clone() as Arc<dyn Listener>)
    }

    /// Starts one instance, which shows that the component can start and spares the first request the wait.
    pub async fn warm(self: &Arc<Self>) -> Result<Profile, LoadError> {
        let site = Site { guest: self.clone(), settings: Settings::default(), behind: 0, next: None };
        let start = async {
            // A busy pool says nothing about the component, so this waits longer than a request does.
            let seat = async {
                loop {
                    if let Ok(seat) = admission::admit(&site, &mut http::Extensions::new()).await {
                        break seat;
                    }
                    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                }
            };
            let _seat = within(self.limits().timeout, seat)
                .await
                .ok_or(Cause::Overloaded.because("the pool stayed full"))?;
            let asking = async {
                let mut instance = self.checkout().await?;
                let [description, offer] = instance.profile().await?;
                self.give_back(instance);
                Ok(Profile { description, offer })
            };
            metered(self, &Exchange::default(), std::pin::pin!(asking)).await
        };
        let remedy = "fix the component's start-up code, or raise the limit that it ran into";
        start.await.map_err(|failure: Failure| LoadError::new(failure.detail, remedy))
    }
}

impl From<Site> for Handler {
    fn from(site: Site) -> Self {
        let site = Arc::new(site);
        Self::from_fn(move |request| call::start(site.clone(), request))
    }
}

#[derive(Clone)]
pub struct GuestLayer {
    guest: Arc<Guest>,
    placement: Placement,
}

impl tower::Layer<Handler> for GuestLayer {
    type Service = Handler;

    fn layer(&self, next: Handler) -> Handler {
        let Placement { settings, behind } = self.placement.clone();
        Site { guest: self.guest.clone(), settings, behind, next: Some(next) }.into()
    }
}
