//! From a database's URL to a connection.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::{Period, within};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Connection, Listener, Socket};
use crate::{Error, Result};

const CONNECT: Period = Period::seconds(5);
/// Either end gives up on one that has been silent for this long, which frees the locks of a node that has vanished.
const SILENCE: Duration = Duration::from_secs(15);
const SETTINGS: &str = "-c tcp_keepalives_idle=5 -c tcp_keepalives_interval=5 -c tcp_keepalives_count=2 -c tcp_user_timeout=15000 \
                        -c client_connection_check_interval=1000 -c client_min_messages=error -c jit=off";
const OWN_SETTINGS: &str = "-c search_path=hostler -c idle_in_transaction_session_timeout=20000";
const APP_SETTINGS: &str = "-c lock_timeout=10000 -c standard_conforming_strings=on -c TimeZone=UTC";

/// An app's database, and the role of the same name that alone may enter it.
#[derive(Clone, PartialEq)]
pub struct Login {
    pub name: String,
    pub password: String,
}

pub struct Dialler {
    config: Config,
    /// `None` if the URL does not say.
    wants_tls: Option<bool>,
    tls: MakeRustlsConnect,
}

/// No message has the URL in it, since that has the password.
fn wrong(why: impl std::fmt::Display) -> Error {
    Error::Refused(format!(
        "the database URL is wrong: {why}\n  = write postgres://USER:PASSWORD@HOST/DATABASE"
    ))
}

impl Dialler {
    pub fn new(url: &str) -> Result<Self> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| base.starts_with(scheme)) {
            return Err(wrong("it does not begin with postgres://"));
        }
        let (mut wants_tls, mut roots, mut rest) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').unwrap_or_default() {
                ("sslmode", "disable") => wants_tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => wants_tls = Some(true),
                ("sslmode", "allow" | "prefer") | ("sslrootcert", "system") => {}
                ("sslrootcert", file) => {
                    let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
                    let read = CertificateDer::pem_file_iter(&*file)
                        .and_then(Iterator::collect::<std::result::Result<_, _>>);
                    roots = Some(read.map_err(|error| wrong(format!("cannot read {file}: {error}")))?);
                }
                _ => rest.push(pair),
            }
        }
        let config: Config =
            format!("{base}?{}", rest.join("&")).parse().map_err(|error| wrong(Error::from(error)))?;
        if config.get_hosts().is_empty() {
            return Err(wrong("it names no host"));
        }
        let (wants_tls, mut trusted) =
            (wants_tls.or(roots.as_ref().map(|_| true)), rustls::RootCertStore::empty());
        trusted.add_parsable_certificates(
            roots.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let tls =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(wrong)?.with_root_certificates(trusted);
        Ok(Self { config, wants_tls, tls: MakeRustlsConnect::new(tls.with_no_client_auth()) })
    }

    /// To the first of the URL's hosts that takes writes: as an app, or with no `login`, as the node.
    pub async fn connect(
        &self,
        login: Option<&Arc<Login>>,
        listener: Option<Listener>,
    ) -> Result<Connection> {
        let (ports, mut failures) = (self.config.get_ports(), Vec::new());
        for (at, host) in self.config.get_hosts().iter().enumerate() {
            let port = ports.get(at).or(ports.first()).copied().unwrap_or(5432);
            let why = match within(CONNECT, self.reach(host, port, login, listener.clone())).await {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(Error::Away(why))) => why,
                Some(Err(Error::Disk(error))) => error.to_string(),
                Some(Err(error)) => error.to_string(),
                None => format!("no answer within {CONNECT}"),
            };
            failures.push(match host {
                Host::Tcp(name) => format!("{name}:{port}: {why}"),
                Host::Unix(folder) => format!("{}: {why}", folder.display()),
            });
        }
        Err(Error::Away(failures.join("; ")))
    }

    async fn reach(
        &self,
        host: &Host,
        port: u16,
        login: Option<&Arc<Login>>,
        listener: Option<Listener>,
    ) -> Result<Connection> {
        let (socket, name, is_secure): (Box<dyn Socket>, _, _) = match host {
            Host::Unix(folder) => {
                (Box::new(UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?), "", false)
            }
            Host::Tcp(name) => {
                let socket = TcpStream::connect((&**name, port)).await?;
                socket.set_nodelay(true)?;
                let probes = TcpKeepalive::new().with_time(SILENCE / 3).with_interval(SILENCE / 3);
                SockRef::from(&socket).set_tcp_keepalive(&probes)?;
                SockRef::from(&socket).set_tcp_user_timeout(Some(SILENCE))?;
                (Box::new(socket), &**name, self.needs_tls(name))
            }
        };
        let mut config = self.config.clone();
        let settings = if login.is_some() { APP_SETTINGS } else { OWN_SETTINGS };
        config.options(format!("{} {SETTINGS} {settings}", self.config.get_options().unwrap_or_default()));
        config.application_name("hostler").ssl_mode(if is_secure {
            SslMode::Require
        } else {
            SslMode::Disable
        });
        if let Some(Login { name, password }) = login.map(|login| &**login) {
            config.user(name).dbname(name).password(password);
        }
        Connection::open(&config, socket, self.tls.clone(), name, login.cloned(), listener).await
    }

    /// TLS is always verified, and only a database on this machine goes without it unasked.
    fn needs_tls(&self, host: &str) -> bool {
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        self.wants_tls.unwrap_or(!is_local)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_the_default_away_from_this_machine() {
        let needs =
            |query, host| Dialler::new(&format!("postgres://a:b@{host}/c?{query}")).unwrap().needs_tls(host);
        assert!(
            needs("", "db.example")
                && needs("sslmode=prefer", "10.0.0.1")
                && needs("sslmode=verify-full", "localhost")
        );
        assert!(
            !needs("", "localhost") && !needs("", "127.0.0.1") && !needs("sslmode=disable", "db.example")
        );
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for url in [
            "mysql://a:hunter2@b/c",
            "postgres://a:hunter2@b:x/c",
            "postgres://a:hunter2@b/c?sslmode=no",
            "postgres://a:hunter2@/c",
        ] {
            let error = Dialler::new(url).err().unwrap().to_string();
            assert!(error.contains("URL is wrong") && !error.contains("hunter2"), "{error}");
        }
    }
}
