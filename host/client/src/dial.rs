//! From an origin to a connection. The address that is checked is the one that is dialled, so a name cannot change its
//! answer in between.

use std::any::Any;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hostler_core::{BoxError, Cause, Failure, Period, Tunnel};
use hostler_transport::Http3Client;
use quinn::crypto::rustls::QuicClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, Semaphore};

use crate::Origin;

/// Lookups take a thread each, so one client may have only so many at once, and all together so many.
const OWN_LOOKUPS: usize = 8;
static LOOKUPS: Semaphore = Semaphore::const_new(128);
/// Of a name's addresses so many are tried, each this long after the one before (RFC 8305 §5).
const MAX_ADDRESSES: usize = 4;
const STAGGER: Duration = Duration::from_millis(250);
/// What a server may send ahead on one stream of a multiplexed connection, and on all.
pub const STREAM_WINDOW: u32 = 512 * 1024;
pub const CONNECTION_WINDOW: u32 = 4 << 20;

/// Held for as long as a connection is open.
pub type Ticket = Arc<dyn Any + Send + Sync>;

/// Says where a client may connect, and pays for its connections.
pub trait Guard: Send + Sync + 'static {
    /// Asked of the real address, before connecting and before each request.
    fn permits(&self, origin: &Origin, address: IpAddr) -> bool;
    /// For a connection that may buffer this many bytes.
    fn admit(&self, bytes: u64) -> Result<Ticket, Failure>;
}

/// For a program that trusts its own URLs.
pub struct Anywhere;

impl Guard for Anywhere {
    fn permits(&self, _: &Origin, _: IpAddr) -> bool {
        true
    }

    fn admit(&self, _: u64) -> Result<Ticket, Failure> {
        Ok(Arc::new(()))
    }
}

pub struct Dialler {
    pub guard: Box<dyn Guard>,
    roots: Vec<CertificateDer<'static>>,
    /// Its own, so that no other client resumes its sessions.
    tls: OnceCell<ClientConfig>,
    lookups: Arc<Semaphore>,
}

pub fn unreachable(origin: &Origin, error: impl std::fmt::Display) -> Failure {
    Cause::Unreachable.because(format!("cannot connect to {origin}: {error}"))
}

impl Dialler {
    pub fn new(guard: Box<dyn Guard>, roots: Vec<CertificateDer<'static>>) -> Self {
        Self { guard, roots, tls: OnceCell::new(), lookups: Semaphore::new(OWN_LOOKUPS).into() }
    }

    async fn look_up(&self, origin: &Origin) -> Result<Vec<IpAddr>, BoxError> {
        let (turns, host) =
            ((self.lookups.clone().acquire_owned().await?, LOOKUPS.acquire().await?), origin.host.clone());
        let found = tokio::task::spawn_blocking(move || ((host, 0).to_socket_addrs(), turns).0).await??;
        Ok(found.map(|address| address.ip()).collect())
    }

    /// The first of the origin's permitted addresses that `connect` reaches.
    async fn race<T, F>(
        &self,
        origin: &Origin,
        connect: impl Fn(SocketAddr) -> F,
    ) -> Result<(T, IpAddr), Failure>
    where
        F: Future<Output = Result<T, BoxError>>,
    {
        let mut addresses = origin.stated();
        if addresses.is_empty() {
            addresses = self.look_up(origin).await.map_err(|error| unreachable(origin, error))?;
        }
        let mut addresses =
            addresses.into_iter().filter(|address| self.guard.permits(origin, *address)).take(MAX_ADDRESSES);
        let mut failure = Cause::Prohibited.because(format!("{origin} is not at a public address"));
        let mut attempts = FuturesUnordered::new();
        loop {
            if let Some(address) = addresses.next() {
                let attempt = connect((address, origin.port).into());
                attempts.push(async move { (attempt.await, address) });
            }
            match tokio::time::timeout(STAGGER, attempts.next()).await {
                Ok(Some((Ok(connection), address))) => return Ok((connection, address)),
                Ok(Some((Err(error), _))) => failure = unreachable(origin, error),
                Ok(None) => return Err(failure),
                Err(_) => {}
            }
        }
    }

    async fn tls(&self, protocols: &[&str]) -> Result<ClientConfig, BoxError> {
        static SYSTEM: LazyLock<Arc<RootCertStore>> =
            LazyLock::new(|| trust(rustls_native_certs::load_native_certs().certs));
        fn trust(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates);
            roots.into()
        }
        let make = || async {
            let roots = if self.roots.is_empty() {
                tokio::task::spawn_blocking(|| SYSTEM.clone()).await?
            } else {
                trust(self.roots.clone())
            };
            let builder =
                ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
            Ok::<_, BoxError>(
                builder
                    .with_safe_default_protocol_versions()?
                    .with_root_certificates(roots)
                    .with_no_client_auth(),
            )
        };
        let mut config = self.tls.get_or_try_init(make).await?.clone();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        Ok(config)
    }

    /// Offers `protocols` if it is over TLS, and says whether HTTP/2 was chosen.
    pub async fn tcp(
        &self,
        origin: &Origin,
        protocols: &[&str],
    ) -> Result<((Tunnel, bool), IpAddr), Failure> {
        let (tcp, address) =
            self.race(origin, |address| async move { Ok(TcpStream::connect(address).await?) }).await?;
        let secure = async {
            tcp.set_nodelay(true)?;
            if !origin.is_secure {
                return Ok((Box::new(tcp) as Tunnel, false));
            }
            let connector = tokio_rustls::TlsConnector::from(Arc::new(self.tls(protocols).await?));
            let stream = connector.connect(ServerName::try_from(origin.host.clone())?, tcp).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok::<_, BoxError>((Box::new(stream) as Tunnel, is_http2))
        };
        Ok((secure.await.map_err(|error| unreachable(origin, error))?, address))
    }

    pub async fn quic(&self, origin: &Origin, stall: Period) -> Result<(Arc<Http3Client>, IpAddr), Failure> {
        let connect = |address: SocketAddr| async move {
            let mut transport = quinn::TransportConfig::default();
            transport
                .max_concurrent_bidi_streams(0u8.into())
                .max_concurrent_uni_streams(8u8.into())
                .stream_receive_window(STREAM_WINDOW.into())
                .receive_window(CONNECTION_WINDOW.into())
                .send_window(CONNECTION_WINDOW.into())
                .datagram_receive_buffer_size(None)
                // Nothing tells a client that its server has died, except silence.
                .keep_alive_interval(Some(Duration::from_secs(2)))
                .max_idle_timeout(Some(Duration::from_secs(10).try_into()?));
            let mut config =
                quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(self.tls(&["h3"]).await?)?));
            config.transport_config(transport.into());
            let any: IpAddr =
                if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let quic = quinn::Endpoint::client((any, 0).into())?
                .connect_with(config, address, &origin.host)?
                .await?;
            Ok(Http3Client::start(quic, stall).await.ok_or("it closed the connection")?)
        };
        self.race(origin, connect).await
    }
}
