//! The `hostler` binary, in a folder of its own.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::client::Target;
use super::{CONTRACTS, Client, app, eventually, guests};

pub fn hostler() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hostler"));
    command.kill_on_drop(true).env("RUST_BACKTRACE", "0");
    command
}

#[derive(Clone)]
pub struct Scratch(Arc<tempfile::TempDir>);

impl Scratch {
    /// Its state folder shares one compiled cache with every other test's.
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap().into());
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
        fs::create_dir_all(&cache).unwrap();
        fs::create_dir(scratch.path(".hostler")).unwrap();
        std::os::unix::fs::symlink(cache, scratch.path(".hostler/cache")).unwrap();
        scratch
    }

    /// With a compiled cache of its own, for tests of what gets compiled.
    pub fn cold() -> Self {
        Self(tempfile::tempdir().unwrap().into())
    }

    /// An app named `shop` in the folder `name`, whose `/config/v` answers `v`. `more` goes at the top.
    pub fn version(&self, name: &str, v: impl std::fmt::Display, more: &str) {
        self.write(
            &format!("{name}/hostler.toml"),
            &format!("{more}\nconfig.v = '{v}'\n{}", app("shop", "probe", "")),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        self.write_bytes(name, guests::resolve(text).as_bytes())
    }

    pub fn write_bytes(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Runs a command here to its end, and returns its stdout, or its stderr if it fails.
    pub async fn run(&self, arguments: &[&str]) -> Result<String, String> {
        self.finish(hostler().args(arguments)).await
    }

    pub async fn run_remote(&self, url: &str, token: &str, arguments: &[&str]) -> Result<String, String> {
        let server = ["--server", url, "--ca", ".hostler/ca.pem"];
        self.finish(hostler().args(arguments).args(server).env("HOSTLER_TOKEN", token)).await
    }

    async fn finish(&self, command: &mut Command) -> Result<String, String> {
        let output = command.current_dir(self.path("")).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        assert!(matches!(output.status.code(), Some(0..=2)), "{}: {}", output.status, text(output.stderr));
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub async fn refuses(&self, arguments: &[&str], wanted: &[&str]) {
        let error =
            self.run(arguments).await.expect_err(&format!("{arguments:?} should fail with {wanted:?}"));
        assert!(wanted.iter().all(|text| error.contains(text)), "wanted {wanted:?} in:\n{error}");
    }
}

pub struct Host {
    pub scratch: Scratch,
    pub target: Target,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Host {
    pub const FREE_PORTS: [&str; 4] = ["--http", "127.0.0.1:0", "--https", "127.0.0.1:0"];

    /// Each guest of `CONTRACTS` as an app of the same name.
    pub async fn contracts(options: &str, config: &str) -> Self {
        Self::start(&CONTRACTS.map(|guest| app(guest, guest, options)), config).await
    }

    pub async fn with(manifest: &str) -> Self {
        Self::start(&[manifest.into()], "").await
    }

    pub async fn start(manifests: &[String], config: &str) -> Self {
        Self::start_in(Scratch::new(), manifests, config).await
    }

    pub async fn start_in(scratch: Scratch, manifests: &[String], config: &str) -> Self {
        let mut command = hostler();
        command.arg("serve").args(Self::FREE_PORTS).arg("--config").arg(scratch.write("server.toml", config));
        for (index, manifest) in manifests.iter().enumerate() {
            command.arg(scratch.write(&format!("app{index}/hostler.toml"), manifest).parent().unwrap());
        }
        Self::spawn(scratch, &mut command).await
    }

    pub async fn serve(scratch: &Scratch, arguments: &[&str]) -> Self {
        Self::spawn(scratch.clone(), hostler().arg("serve").args(Self::FREE_PORTS).args(arguments)).await
    }

    /// Runs a command that must succeed, beside the server.
    pub async fn run(&self, arguments: &[&str]) -> String {
        self.scratch.run(arguments).await.unwrap_or_else(|error| panic!("{arguments:?}: {error}"))
    }

    pub async fn deploy(&self, v: impl std::fmt::Display, flags: &[&str]) -> String {
        self.scratch.version("next", v, "");
        self.run(&[&["deploy", "next"], flags].concat()).await
    }

    /// What every protocol says that the version is.
    pub async fn version(&self) -> String {
        let mut answers = Vec::new();
        for client in self.clients_of("shop").await {
            answers.push(client.get("/config/v").await.text().await);
        }
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
        answers.remove(0)
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32).unwrap()
    }

    pub fn is_compiling(&self) -> bool {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid().as_raw_pid())).unwrap();
        tasks.flatten().any(|task| fs::read(task.path().join("children")).is_ok_and(|pids| !pids.is_empty()))
    }

    /// The next line of stdout.
    pub async fn says(&mut self) -> String {
        self.lines.next_line().await.unwrap().unwrap()
    }

    pub async fn spawn(scratch: Scratch, command: &mut Command) -> Self {
        let log = fs::File::create(scratch.path("log")).unwrap();
        let mut child =
            command.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut address = async |scheme: &str| loop {
            let line =
                lines.next_line().await.unwrap().unwrap_or_else(|| panic!("{}", read(&scratch.path("log"))));
            if let Some(Ok(address)) =
                line.strip_prefix(&format!("listening on {scheme}://")).map(str::parse::<SocketAddr>)
            {
                break address;
            }
        };
        let (http, https) = (address("http").await, address("https").await);
        Self {
            target: Target { http, https, ca: scratch.path(".hostler/ca.pem"), identity: None },
            scratch,
            child,
            lines,
        }
    }

    /// One for each protocol, for the first app.
    pub async fn clients(&self) -> Vec<Client> {
        self.target.clients("localhost").await
    }

    pub async fn clients_of(&self, app: &str) -> Vec<Client> {
        self.target.clients(&format!("{app}.localhost")).await
    }

    /// Every protocol for every contract.
    pub async fn matrix(&self) -> Vec<Client> {
        futures_util::future::join_all(CONTRACTS.map(|app| self.clients_of(app))).await.concat()
    }

    pub fn log(&self) -> String {
        read(&self.scratch.path("log"))
    }

    /// Waits for a line that has all of `parts`.
    pub async fn logs(&self, parts: &[&str]) {
        let has_line = async || self.log().lines().any(|line| parts.iter().all(|part| line.contains(part)));
        eventually(&format!("a log line with {parts:?}"), has_line).await;
    }

    pub fn proc(&self, file: &str) -> String {
        read(Path::new(&format!("/proc/{}/{file}", self.child.id().unwrap())))
    }

    /// A figure from /proc/PID/status; memory is in KiB.
    pub fn status(&self, name: &str) -> u64 {
        let status = self.proc("status");
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }

    /// In hundredths of a second.
    pub fn cpu(&self) -> u64 {
        self.proc("stat").split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(super::ms(20_000), self.child.wait())
            .await
            .expect("the server should exit")
            .unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "server log:\n{}",
                self.log()
                    .lines()
                    .filter(|line| !line.starts_with("    |"))
                    .take(40)
                    .collect::<Vec<_>>()
                    .join("\n")
            );
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into()
}
