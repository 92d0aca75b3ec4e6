//! The commands and their flags.

/// Like `println!`, but a reader that has gone, as in `hostler check app | head`, is no reason to panic.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write;
        _ = writeln!(std::io::stdout(), $($text)*);
    }};
}

mod build;
mod check;
mod data;
mod languages;
mod manage;
mod new;
mod nodes;
mod oci;
mod serve;
mod state;
mod tenants;
mod watch;
mod wrap;

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::Result;
use hostler::Problem;
use tokio::runtime::{Builder, Runtime};

use self::languages::Language;

/// A WebAssembly plugin host for HTTP/1.1, HTTP/2 and HTTP/3.
#[derive(clap::Parser)]
#[command(name = "hostler", version)]
pub enum Command {
    /// Make an app in a new folder
    New {
        dir: PathBuf,
        #[arg(long, default_value = "rust", ignore_case = true)]
        lang: Language,
        /// A layer, and not a handler
        #[arg(long)]
        middleware: bool,
    },
    /// Write this version's SDK to DIR/hostler-sdk, in the place of any that is there
    Sdk {
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[arg(long, ignore_case = true)]
        lang: Language,
    },
    /// Check the tools that each language needs
    Doctor {
        /// Only this one's, and fail if any is missing
        #[arg(long, ignore_case = true)]
        lang: Option<Language>,
        /// Say nothing unless one is missing
        #[arg(long, requires = "lang")]
        quiet: bool,
    },
    /// Make a component from a WASI preview 1 module
    Wrap {
        module: PathBuf,
        /// The folder that defines the interfaces which it imports and exports
        #[arg(long, value_name = "DIR")]
        wit: PathBuf,
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Serve apps
    Serve {
        /// A folder with a hostler.toml, or a bare .wasm, which gets every route
        #[arg(value_name = "APP")]
        apps: Vec<PathBuf>,
        #[command(flatten)]
        flags: serve::Flags,
    },
    /// Run each component's build command
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Build an app and serve it, and do so again whenever its files change
    Dev {
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[command(flatten)]
        flags: serve::Flags,
    },
    /// Validate an app without serving it, and show its components and routes
    Check {
        /// A folder with a hostler.toml, or a bare .wasm
        #[arg(default_value = ".")]
        app: PathBuf,
    },
    /// Put an app in an OCI registry, with Docker's login, and print its reference by digest
    #[command(allow_missing_positional = true)]
    Push {
        /// A folder with a hostler.toml, or a bare .wasm. It must be built already
        #[arg(default_value = ".")]
        app: PathBuf,
        /// oci://REGISTRY/NAME:TAG
        reference: String,
    },
    /// Copy a stopped server's state into an empty PostgreSQL database, whole or not at all
    Move(serve::Setup),
    /// Compile a server's apps for this binary, while an earlier one goes on serving them
    Precompile(serve::Setup),
    #[command(flatten)]
    Manage(manage::Command),
}

impl Command {
    pub fn logs_json(&self) -> bool {
        matches!(self, Self::Serve { flags, .. } | Self::Dev { flags, .. } if flags.log == serve::LogFormat::Json)
    }

    pub fn run(self) -> Result<()> {
        let single = || runtime(NonZeroU16::new(1));
        match self {
            Self::New { dir, lang, middleware } => new::run(&dir, lang, middleware),
            Self::Sdk { dir, lang } => new::write_sdk(&dir, lang),
            Self::Doctor { lang, quiet } => languages::doctor(lang, quiet),
            Self::Wrap { module, wit, output } => wrap::run(&module, &wit, &output),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut <Self as clap::CommandFactory>::command(),
                    "hostler",
                    &mut script,
                );
                say!("{}", String::from_utf8_lossy(&script).trim_end());
                Ok(())
            }
            Self::Serve { apps, flags } => serve::run(&flags, serve::Apps::Fixed(apps)),
            Self::Dev { dir, mut flags } => {
                flags.is_dev = true;
                serve::run(&flags, serve::Apps::Watched(dir))
            }
            Self::Build { dir } => single()?.block_on(build::run(&dir)),
            Self::Check { app } => single()?.block_on(check::run(&app)),
            Self::Push { app, reference } => single()?.block_on(oci::push(&app, &reference)),
            Self::Move(setup) => single()?.block_on(state::move_state(setup.config()?)),
            Self::Precompile(setup) => single()?.block_on(state::precompile(setup.config()?)),
            Self::Manage(command) => single()?.block_on(command.run()),
        }
    }
}

pub fn report(error: &anyhow::Error) -> String {
    error.downcast_ref::<Problem>().map_or_else(|| format!("error: {error:#}"), Problem::to_string)
}

fn runtime(workers: Option<NonZeroU16>) -> Result<Runtime> {
    let workers = workers
        .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |n| n.get().into());
    // With one worker there is nobody to steal from, and the simpler scheduler is faster.
    let mut builder = if workers == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    Ok(builder.worker_threads(workers).enable_all().build()?)
}
