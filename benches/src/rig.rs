//! What all cases share: two cores, the programs, a certificate and a scratch folder.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use crate::cpu;
use crate::issuer::Issuer;

pub struct Rig {
    pub server_core: u32,
    pub load_core: u32,
    pub hostler: PathBuf,
    pub wasmtime: Option<PathBuf>,
    pub caddy: Option<PathBuf>,
    pub nginx: Option<PathBuf>,
    pub node: Option<PathBuf>,
    /// Every server presents this one, so that all handshakes cost the same signature.
    pub certificate: CertificateDer<'static>,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub scratch: TempDir,
    pub issuer: Issuer,
}

impl Rig {
    /// Also moves this process to the load core, where the load generators that it starts stay.
    pub fn new(hostler: Option<PathBuf>) -> Result<Self> {
        let (load_core, server_core) = cpu::two_cores()?;
        cpu::pin(std::process::id(), &[load_core])?;
        // The usual 1,024 are too few for the sockets, here and in the servers, which inherit the limit.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        setrlimit(Resource::Nofile, descriptors)?;

        let scratch = TempDir::with_prefix("hostler-bench-")?;
        let (cert_file, key_file) = (scratch.path().join("cert.pem"), scratch.path().join("key.pem"));
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate =
            rcgen::CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?.self_signed(&key)?;
        fs::write(&cert_file, certificate.pem())?;
        fs::write(&key_file, key.serialize_pem())?;

        Ok(Self {
            server_core,
            load_core,
            hostler: hostler.unwrap_or(env::current_exe()?.with_file_name("hostler")),
            wasmtime: find("wasmtime"),
            caddy: find("caddy"),
            nginx: find("nginx"),
            node: find("node"),
            certificate: certificate.der().clone(),
            cert_file,
            key_file,
            scratch,
            issuer: Issuer::start()?,
        })
    }

    pub fn both_cores(&self) -> String {
        format!("{},{}", self.load_core, self.server_core)
    }

    pub fn on_both_cores(&self, program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Command {
        let mut command = tokio::process::Command::new("taskset");
        command.args(["-c", &self.both_cores()]).arg(program);
        command
    }
}

/// Takes the program from the variable of its name in capitals, or else looks for it.
fn find(program: &str) -> Option<PathBuf> {
    env::var_os(program.to_uppercase()).map(PathBuf::from).or_else(|| {
        let path = env::var_os("PATH").unwrap_or_default();
        // Distributions put nginx in a folder that only root has on its PATH.
        let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
        folders.map(|folder| folder.join(program)).find(|file| file.is_file())
    })
}
