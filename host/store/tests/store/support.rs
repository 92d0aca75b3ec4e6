use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use hostler_core::Failure;
use hostler_core::data::{Data, Operation, Query, Rows, Sql, Value};
use hostler_store::{AppData, DatabaseOptions, Store, Tenant};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Where a store is kept.
pub struct Place {
    pub folder: TempDir,
    pub database: DatabaseOptions,
    port: u16,
    server: Option<Child>,
}

impl Place {
    pub fn sqlite() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            database: DatabaseOptions::default(),
            port: 0,
            server: None,
        }
    }

    /// Over TLS, with a certificate for `localhost` alone.
    pub async fn postgres() -> Self {
        let mut place = Self::sqlite();
        let (made, path) =
            (rcgen::generate_simple_self_signed(["localhost".into()]).unwrap(), place.folder.path());
        fs::write(path.join("cert"), made.cert.pem()).unwrap();
        fs::write(path.join("key"), made.signing_key.serialize_pem()).unwrap();
        fs::set_permissions(path.join("key"), PermissionsExt::from_mode(0o600)).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let url = format!(
            "postgres://hostler:hostler@localhost:{port}/hostler?sslrootcert={}/cert",
            path.display()
        );
        (place.port, place.database.url) = (port, Some(url));
        place.start().await;
        place
    }

    pub async fn start(&mut self) {
        let (path, script) = (self.folder.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/postgres.sh"));
        let mut command = Command::new(script);
        command.arg(path).arg(self.port.to_string()).args([
            "-l",
            "--ssl_cert_file=../cert",
            "--ssl_key_file=../key",
        ]);
        let server =
            self.server.insert(command.stderr(File::create(path.join("log")).unwrap()).spawn().unwrap());
        let log = || fs::read_to_string(path.join("log")).unwrap();
        while !log().contains("ready to accept connections") {
            assert!(server.try_wait().unwrap().is_none(), "{}", log());
            pause(20).await;
        }
    }

    /// As in a crash.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            _ = server.wait();
        }
    }

    /// With the tenants `acme` and `rival`.
    pub async fn open(&self) -> Store {
        let store = self.open_empty().await;
        if store.tenants(None).await.unwrap().is_empty() {
            for name in ["acme", "rival"] {
                store.save_tenant(Tenant { name: name.into(), terms: String::new() }).await.unwrap();
            }
        }
        store
    }

    pub async fn open_empty(&self) -> Store {
        Store::open(self.folder.path(), &self.database).await.unwrap()
    }

    pub async fn shop(&self) -> Arc<AppData> {
        self.open().await.data("acme", "shop")
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.stop();
    }
}

pub async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn get(data: &AppData, key: &str) -> Option<Vec<u8>> {
    data.apply(Operation::Get { key: key.into() }).await.unwrap().value()
}

pub async fn set(data: &AppData, key: &str, value: impl Into<Vec<u8>>) -> Result<(), Failure> {
    data.apply(Operation::Set { key: key.into(), value: value.into().into(), ttl: None }).await.map(drop)
}

/// One call's use of SQL.
pub struct Call(Box<dyn Sql>);

impl Call {
    pub fn on(data: &Arc<AppData>) -> Self {
        Self(data.clone().sql())
    }

    pub async fn run(&mut self, text: &str, parameters: Option<Vec<Value>>) -> Result<Rows, Failure> {
        self.0
            .run(Query { text: text.into(), parameters, time: Duration::from_secs(3), memory: 32 << 20 })
            .await
            .0
    }

    pub async fn script(&mut self, text: &str) -> Result<(), Failure> {
        self.run(text, None).await.map(drop)
    }

    /// As `Debug` text.
    pub async fn rows(&mut self, text: &str) -> String {
        format!(
            "{:?}",
            self.run(text, Some(Vec::new()))
                .await
                .unwrap_or_else(|failure| panic!("{text}: {failure:?}"))
                .rows
        )
    }
}
