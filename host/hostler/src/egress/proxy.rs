//! A route that passes its requests to an upstream.

use std::sync::Arc;

use hostler_client::proxy::{Tunnel, await_end, prepare};
use hostler_core::log::{self, Log};
use hostler_core::realtime::Kind;
use hostler_core::{Cause, Facts, Failure, Handler, Request, fields, path};
use hostler_realtime::Venue;
use http::Uri;
use http::header::ALT_SVC;
use http::uri::{Authority, Scheme};
use serde::Deserialize;

use super::Egress;
use crate::Problem;
use crate::chain::Chain;
use crate::manifest::Target;

/// The route's `with`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// A prefix to take off the path.
    strip: String,
    /// Send the client's `Host`, and not the endpoint's.
    preserve_host: bool,
}

struct Proxy {
    name: Authority,
    options: Options,
    upstream: Handler,
    venue: Arc<Venue>,
    log: Arc<Log>,
}

impl Egress<'_> {
    pub fn proxy(&self, target: &Target, venue: &Arc<Venue>, log: &Arc<Log>) -> Result<Chain, Problem> {
        let chain = self.chain(&target.name, &target.place)?.get().cloned().zip(target.name.parse().ok());
        let (Chain { handler: upstream, slots }, name) =
            chain.ok_or_else(|| target.place.problem("this upstream is not ready"))?;
        let mut options: Options = target.options()?;
        options.strip.truncate(options.strip.trim_end_matches('/').len());
        if !options.strip.is_empty() && !options.strip.starts_with('/') {
            return Err(target
                .place
                .problem("`strip` is the start of a path")
                .remedy(r#"write it as "/api""#));
        }
        let proxy = Arc::new(Proxy { name, options, upstream, venue: venue.clone(), log: log.clone() });
        let handler = Handler::from_fn(move |mut request| {
            let (proxy, exchange) = (proxy.clone(), Facts::of(request.extensions_mut()).exchange.clone());
            Box::pin(async move {
                if Kind::asked(&exchange).is_none() {
                    await_end(&mut request).await;
                }
                let reply =
                    proxy.aim(&mut request).map_or_else(Into::into, |()| proxy.upstream.handle(request));
                let mut response = reply.await;
                if let Some(failure) = response.extensions_mut().remove::<Failure>() {
                    proxy.log.record(
                        log::Kind::Fault,
                        proxy.name.as_str(),
                        Some(&exchange),
                        &failure.to_string(),
                    );
                    return failure.answer(&exchange);
                }
                // It would send the client to the upstream's ports.
                if fields::has(response.headers(), &ALT_SVC) {
                    response.headers_mut().remove(ALT_SVC);
                }
                response
            })
        });
        Ok(Chain { handler, slots })
    }
}

impl Proxy {
    fn aim(&self, request: &mut Request) -> Result<(), Failure> {
        let (strip, facts) = (&self.options.strip, Facts::of(request.extensions_mut()));
        let mut prefix = facts.mount.as_deref().unwrap_or_default().to_owned();
        let tunnel = (Kind::asked(&facts.exchange) == Some(Kind::WebSocket)).then(|| {
            let venue = self.venue.clone();
            Tunnel {
                exchange: facts.exchange.clone(),
                admit: Arc::new(move |exchange| venue.admit_tunnel(exchange)),
            }
        });
        let rest = request
            .uri()
            .path()
            .strip_prefix(strip)
            .filter(|rest| !strip.is_empty() && (rest.is_empty() || rest.starts_with('/')));
        if let Some(rest) = rest.map(|rest| format!("/{}", rest.trim_start_matches('/'))) {
            path::replace(request.uri_mut(), &rest)?;
            prefix += strip;
        }
        let mut proxied = prepare(request, &prefix);
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (proxied.host, proxied.tunnel) =
            (uri.authority.replace(self.name.clone()).filter(|_| self.options.preserve_host), tunnel);
        uri.scheme = Some(Scheme::HTTP);
        *request.uri_mut() =
            Uri::from_parts(uri).map_err(|error| Cause::Malformed.because(error.to_string()))?;
        request.extensions_mut().insert(proxied);
        Ok(())
    }
}
