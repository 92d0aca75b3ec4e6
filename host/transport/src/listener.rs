//! Addresses, and the sockets behind them.

use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use hostler_core::Peer;
use listenfd::ListenFd;
use serde::Deserialize;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use crate::socket::Stream;

/// The first descriptor that systemd's socket activation passes.
const FIRST_INHERITED: usize = 3;

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum Address {
    Ip(SocketAddr),
    Unix(PathBuf),
    /// A descriptor passed by the `LISTEN_FDS` protocol.
    Inherited(usize),
    Off,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.split_once(':') {
            Some(("unix", path)) => (!path.is_empty()).then(|| Self::Unix(path.into())),
            Some(("fd", number)) => {
                number.parse().ok().filter(|fd| *fd >= FIRST_INHERITED).map(Self::Inherited)
            }
            None if text == "off" => Some(Self::Off),
            _ => {
                text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)).map(Self::Ip)
            }
        };
        address.ok_or_else(|| {
            "write an address such as 127.0.0.1:8080, [::]:8080, unix:PATH, fd:3 or off".into()
        })
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Inherited(fd) => write!(f, "fd:{fd}"),
            Self::Off => f.write_str("off"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}\n  = {}", self.remedy())]
pub struct BindError {
    pub address: Address,
    pub error: io::Error,
}

impl BindError {
    fn remedy(&self) -> &'static str {
        match (&self.address, self.error.kind()) {
            (Address::Inherited(_), _) => {
                "pass a listening socket by socket activation (LISTEN_FDS); the first is fd:3"
            }
            (_, io::ErrorKind::AddrInUse) => {
                "stop the program that is using it, or choose another with --http or --https (port 0 picks a free one)"
            }
            (Address::Ip(_), io::ErrorKind::PermissionDenied) => {
                "ports below 1024 need CAP_NET_BIND_SERVICE; or choose a higher port"
            }
            (Address::Ip(_), _) => "choose an address that this machine has, such as 127.0.0.1 or 0.0.0.0",
            _ => "choose a short path in a folder that exists and that you can write to",
        }
    }
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// With `quic`, a TCP listener comes with the UDP socket of the same address.
    pub fn bind(
        address: &Address,
        quic: bool,
        inherited: &mut ListenFd,
    ) -> io::Result<(Self, Option<UdpSocket>)> {
        let mut attempts = 1..;
        loop {
            let listener = Self::open(address, inherited)?;
            let Self::Tcp(tcp) = &listener else { return Ok((listener, None)) };
            // Accepted sockets inherit this, which saves a system call for each.
            SockRef::from(tcp).set_tcp_nodelay(true)?;
            match quic.then(|| udp(tcp.local_addr()?, inherited)).transpose() {
                // The port that the system chose for TCP may be taken on UDP.
                Err(_)
                    if matches!(address, Address::Ip(ip) if ip.port() == 0) && attempts.next() < Some(20) => {
                }
                udp => return Ok((listener, udp?)),
            }
        }
    }

    fn open(address: &Address, inherited: &mut ListenFd) -> io::Result<Self> {
        match address {
            Address::Ip(address) => {
                let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind(*address)?;
                socket.listen(4096).map(Self::Tcp)
            }
            Address::Unix(path) => {
                remove_stale(path)?;
                UnixListener::bind(path).map(Self::Unix)
            }
            Address::Inherited(fd) => {
                let index = fd.saturating_sub(FIRST_INHERITED);
                if let Ok(Some(tcp)) = inherited.take_tcp_listener(index) {
                    tcp.set_nonblocking(true)?;
                    return TcpListener::from_std(tcp).map(Self::Tcp);
                }
                let unix = inherited.take_unix_listener(index)?.ok_or(io::ErrorKind::NotFound)?;
                unix.set_nonblocking(true)?;
                UnixListener::from_std(unix).map(Self::Unix)
            }
            Address::Off => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    pub fn address(&self) -> io::Result<Address> {
        Ok(match self {
            Self::Tcp(tcp) => Address::Ip(tcp.local_addr()?),
            Self::Unix(unix) => {
                Address::Unix(unix.local_addr()?.as_pathname().unwrap_or(Path::new("")).into())
            }
        })
    }

    pub async fn accept(&self) -> io::Result<(Stream, Peer)> {
        match self {
            Self::Tcp(tcp) => tcp.accept().await.map(|(stream, peer)| (Stream::Left(stream), peer.into())),
            Self::Unix(unix) => unix.accept().await.map(|(stream, _)| (Stream::Right(stream), Peer::Unix)),
        }
    }
}

/// Takes the next inherited UDP socket, or else binds one.
fn udp(address: SocketAddr, inherited: &mut ListenFd) -> io::Result<UdpSocket> {
    let passed = (0..inherited.len()).find_map(|index| inherited.take_udp_socket(index).ok().flatten());
    let socket = passed.map_or_else(|| UdpSocket::bind(address), Ok)?;
    // The default buffers drop packets under load. The kernel lowers these to its own maximum.
    SockRef::from(&socket).set_recv_buffer_size(8 << 20)?;
    SockRef::from(&socket).set_send_buffer_size(8 << 20)?;
    Ok(socket)
}

/// A socket file outlives its server. Only one that nobody answers on is removed.
fn remove_stale(path: &Path) -> io::Result<()> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let is_refused = || {
        std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    if is_socket && is_refused() { std::fs::remove_file(path) } else { Ok(()) }
}
