//! Compiles in a child process, because compilation has no bound of its own on time or memory, and a thread cannot be
//! stopped.

use std::io::{self, Read, Write};
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use hostler_core::{Commons, Period, within};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use wasmtime::Engine;

use crate::LoadError;
use crate::engine::code_config;

/// A compile that has had under a quarter of a core for this long starts again at normal priority.
const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CompileOptions {
    /// For one component. Default 5 min; then the compile is killed and the component refused.
    pub timeout: Period,
    /// The compiler's heap. Default 4 GiB; then the same.
    pub memory: ByteSize,
    /// Compiles at once; the rest wait, and tenants take turns. Default 2.
    pub jobs: NonZeroU8,
    /// For each compile. Default 4, or the number of cores if that is less.
    pub threads: NonZeroU8,
    /// What [`act_as_compiler`] returns. With none, compiles run in this process, and nothing bounds them.
    #[serde(skip)]
    pub program: Option<PathBuf>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4) as u8);
        let (jobs, threads) =
            (const { NonZeroU8::new(2).unwrap() }, NonZeroU8::new(cores).unwrap_or(NonZeroU8::MIN));
        Self { timeout: Period::seconds(300), memory: ByteSize::gib(4), jobs, threads, program: None }
    }
}

pub(crate) struct Compiler {
    options: CompileOptions,
    pub jobs: Arc<Commons>,
    is_compact: bool,
}

fn invalid(error: impl std::fmt::Display) -> LoadError {
    LoadError::new(
        format!("the component does not compile: {error:#}"),
        "build it again with a current toolchain",
    )
}

impl Compiler {
    pub fn new(options: CompileOptions, is_compact: bool) -> Self {
        Self { jobs: Commons::new(options.jobs.get().into()), options, is_compact }
    }

    pub async fn compile(&self, engine: &Engine, wasm: Bytes) -> Result<Vec<u8>, LoadError> {
        let CompileOptions { timeout, memory, program, .. } = &self.options;
        let Some(program) = program else {
            let engine = engine.clone();
            return tokio::task::spawn_blocking(move || engine.precompile_component(&wasm))
                .await
                .map_err(invalid)?
                .map_err(invalid);
        };
        // Idle time first, so that requests never wait for a compile. On a server that has none, it would never end.
        let attempts = async {
            match self.run(program, engine, &wasm, true).await? {
                Some(output) => Ok(Some(output)),
                None => self.run(program, engine, &wasm, false).await,
            }
        };
        let smaller =
            |limit| format!("make the component smaller, or raise compile.{limit} in the operator's file");
        let output = within(*timeout, attempts)
            .await
            .ok_or_else(|| LoadError::new(format!("compiling it took over {timeout}"), smaller("timeout")))?
            .and_then(|output| output.ok_or(io::ErrorKind::Interrupted.into()))
            .map_err(|error| {
                LoadError::new(
                    format!("cannot run the compiler: {error}"),
                    "check the server's process limits",
                )
            })?;
        let said = String::from_utf8_lossy(&output.stderr[..output.stderr.len().min(2000)]);
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(REFUSED) => Err(invalid(said.trim())),
            _ => {
                let problem =
                    format!("the compiler died ({}), most likely for needing over {memory}", output.status);
                Err(LoadError::new(problem, smaller("memory")))
            }
        }
    }

    /// `None` if it ran in idle time and there was too little.
    async fn run(
        &self,
        program: &Path,
        engine: &Engine,
        wasm: &[u8],
        is_idle: bool,
    ) -> io::Result<Option<Output>> {
        let CompileOptions { timeout, memory, threads, .. } = &self.options;
        let seconds = (timeout.get().as_secs() + 1) * u64::from(threads.get());
        let flags = [engine.get_concurrency_support(), self.is_compact, is_idle].map(u64::from);
        let mut child = Command::new(program)
            .arg0("hostler")
            .arg(VERB)
            .args(flags.iter().chain(&[memory.as_u64(), seconds]).map(u64::to_string))
            .env_clear()
            // By default mimalloc maps a GiB at once, which would count against the limit.
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            .env("RAYON_NUM_THREADS", threads.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (stdin, pid) = (child.stdin.take(), child.id());
        // A write fails only if the child has died, and then its status says why.
        let feed = async move { stdin?.write_all(wasm).await.ok() };
        tokio::select! {
            (_, output) = async { tokio::join!(feed, child.wait_with_output()) } => output.map(Some),
            Some(()) = starved(pid), if is_idle => Ok(None),
        }
    }
}

/// Finishes with `None` where the system does not say.
async fn starved(pid: Option<u32>) -> Option<()> {
    let mut before = Duration::ZERO;
    loop {
        tokio::time::sleep(PATIENCE).await;
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid?)).ok()?;
        // User and system time, in hundredths of a second.
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let used = Duration::from_millis(10 * times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>());
        if used - std::mem::replace(&mut before, used) < PATIENCE / 4 {
            return Some(());
        }
    }
}

/// The child's exit code when the fault is the component's.
const REFUSED: i32 = 3;

/// The child's first argument.
const VERB: &str = "hostler-compile";

/// Call it first in `main`. If this process was started as a server's compiler, it does that and exits. Otherwise it
/// returns this very program, for [`CompileOptions::program`].
pub fn act_as_compiler() -> io::Result<PathBuf> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|verb| verb == VERB) {
        compile_for_parent(&Vec::from_iter(arguments.filter_map(|number| number.to_str()?.parse().ok())))?;
        std::process::exit(0);
    }
    // That is still this program after an upgrade has replaced its file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The child's side: a component on stdin, and its machine code on stdout.
fn compile_for_parent(arguments: &[u64]) -> io::Result<()> {
    let &[is_concurrent, is_compact, is_idle, memory, seconds] = arguments else {
        return Err(io::Error::other("only a server runs this command"));
    };
    // The parent keeps the time too. This limit is for when the parent has been killed.
    for (resource, limit) in [(Resource::Data, memory), (Resource::Cpu, seconds), (Resource::Core, 0)] {
        let limit = Some(rustix::process::getrlimit(resource).maximum.map_or(limit, |most| most.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    #[cfg(target_os = "linux")]
    if is_idle != 0 {
        #[expect(unsafe_code, reason = "no safe wrapper is at hand")]
        // SAFETY: the pointer is to a live value of the right type. If the call fails, the priority stays as it is.
        unsafe {
            libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
        }
    }
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    let engine = Engine::new(&code_config(is_concurrent != 0, is_compact != 0));
    match engine.and_then(|engine| engine.precompile_component(&wasm)) {
        Ok(code) => io::stdout().write_all(&code).and_then(|()| io::stdout().flush()),
        Err(error) => {
            eprintln!("{error:#}");
            std::process::exit(REFUSED)
        }
    }
}
