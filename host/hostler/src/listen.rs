//! The host's listeners, and the URLs that they give each app.

use hostler_core::Handler;
use hostler_transport::{Address, Limits, Listeners, Server};

use crate::sites::Claim;
use crate::{AppId, Host, Problem};

/// Requests that the transport lets in beyond `limits.requests`, which the tenants' budgets enforce. They are those
/// that are being refused, and health checks.
const HEADROOM: u32 = 1000;

pub(crate) fn with_headroom(limits: &Limits) -> Limits {
    let mut limits = limits.clone();
    limits.requests = limits.requests.saturating_add(HEADROOM);
    limits
}

impl Host {
    /// Binds the configured addresses. Connections queue until [`Bound::serve`].
    pub fn listen(&self) -> Result<Bound<'_>, Problem> {
        let config = &self.config;
        let is_on = |address: &&Address| **address != Address::Off;
        let tls = config.https.iter().find(is_on).map(|_| self.tls()).transpose()?;
        let plain = config.http.iter().filter(is_on).map(|address| (address, None));
        let secure = config.https.iter().filter(is_on).map(|address| (address, tls));
        let mut bound = Bound { host: self, listeners: Listeners::new(), addresses: Vec::new() };
        for (address, tls) in plain.chain(secure) {
            let real = bound
                .listeners
                .bind(address, tls)
                .map_err(|error| config.blame(&address.to_string(), error))?;
            if let (Address::Ip(address), Some(_)) = (&real, tls) {
                self.stage.vitals.https_port.get_or_init(|| address.port());
            }
            bound.addresses.push(Listening { address: real, is_secure: tls.is_some() });
        }
        if bound.addresses.is_empty() {
            return Err(
                Problem::new("there is nothing to listen on").remedy("give --http or --https an address")
            );
        }
        self.listening.get_or_init(|| bound.addresses.clone());
        Ok(bound)
    }

    /// Where clients reach an app, through the first IP listener of each scheme.
    pub fn urls(&self, app: &AppId) -> Vec<String> {
        let listening = self.listening.get().map_or(&[][..], Vec::as_slice);
        let first = |is_secure| {
            listening.iter().find(|it| it.is_secure == is_secure && matches!(it.address, Address::Ip(_)))
        };
        let table = self.table.load();
        let mut urls = Vec::new();
        for listener in [first(false), first(true)].into_iter().flatten() {
            let Address::Ip(address) = listener.address else { continue };
            urls.extend(table.claims(app).map(|Claim { host, mount }| {
                let host = host.as_deref().or(address.ip().is_unspecified().then_some("localhost"));
                let authority = host.map_or(address.to_string(), |host| format!("{host}:{}", address.port()));
                format!("{}://{authority}{}/", listener.scheme(), mount.as_deref().unwrap_or_default())
            }));
        }
        urls
    }
}

#[derive(Clone, Debug)]
pub struct Listening {
    /// With the real port, where 0 was asked for.
    pub address: Address,
    pub is_secure: bool,
}

impl Listening {
    fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }
}

impl std::fmt::Display for Listening {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.address)
    }
}

pub struct Bound<'a> {
    host: &'a Host,
    listeners: Listeners,
    pub addresses: Vec<Listening>,
}

impl Bound<'_> {
    pub fn serve(self) -> Server {
        let (table, config) = (self.host.table.clone(), &self.host.config);
        let mut handler = Handler::from_fn(move |request| table.load().sites.dispatch(request));
        if let Some(acme) = self.host.acme.clone() {
            handler = acme.before(handler);
        }
        let server = self.listeners.serve(handler, with_headroom(&config.limits), config.timeouts.clone());
        self.host.stage.vitals.leaving.get_or_init(|| server.leaving());
        self.host.acme.iter().for_each(|acme| acme.wake.notify_one());
        // Sockets and event streams never end by themselves, so a drain would always run to its limit.
        let (draining, table) = (server.draining(), self.host.table.clone());
        tokio::spawn(async move {
            draining.await;
            table
                .load_full()
                .apps
                .values()
                .for_each(|app| app.release.live.ledger.hub.close("the server is stopping"));
        });
        server
    }
}
