//! The languages that have an SDK, the tools that each needs, and `hostler doctor`.

use std::process::{Command, Stdio};

use anyhow::Result;
use clap::ValueEnum;
use hostler::Problem;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Language {
    Rust,
    /// JavaScript and TypeScript
    #[value(alias = "javascript", alias = "typescript", alias = "ts")]
    Js,
    #[value(alias = "py")]
    Python,
    Go,
    C,
}

struct Tool {
    name: &'static str,
    /// A script that succeeds if it is there and new enough.
    probe: &'static str,
    install: &'static str,
}

const fn tool(name: &'static str, probe: &'static str, install: &'static str) -> Tool {
    Tool { name, probe, install }
}

const RUST: &[Tool] = &[
    tool(
        "Rust 1.95 or later",
        r#"[ "$(cargo --version | cut -d. -f2)" -ge 95 ]"#,
        "rustup update stable, with rustup from https://rustup.rs",
    ),
    tool(
        "Rust's wasm32-wasip2 target",
        r#"[ -d "$(rustc --print target-libdir --target wasm32-wasip2)" ]"#,
        "rustup target add wasm32-wasip2",
    ),
];
const JS: &[Tool] = &[
    tool(
        "Node 20.19, or 22.12 or later",
        r#"node -e 'process.exit(process.features.require_module ? 0 : 1)'"#,
        "micromamba install -c conda-forge nodejs, or see https://nodejs.org",
    ),
    tool("npm", "command -v npm", "sudo apt-get install npm"),
];
const PYTHON: &[Tool] = &[
    tool(
        "Python 3.10 or later",
        "python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'",
        "sudo apt-get install python3",
    ),
    tool("Python's venv", "python3 -c 'import ensurepip'", "sudo apt-get install python3-venv"),
];
const GO: &[Tool] = &[tool(
    "Go 1.26 or later",
    r#"[ "$(go env GOVERSION | cut -d. -f2 | grep -o '^[0-9]*')" -ge 26 ]"#,
    "micromamba install -c conda-forge go-nocgo, or see https://go.dev/dl",
)];
const C: &[Tool] = &[tool(
    "clang with wasi-libc",
    r#"cc=${CC:-$(command -v clang-19 || echo clang)}
       echo '#include <stdlib.h>' | $cc --target=wasm32-wasi -mexec-model=reactor -x c - -o /dev/null"#,
    "sudo apt-get install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32",
)];

impl Language {
    pub fn name(self) -> &'static str {
        ["rust", "js", "python", "go", "c"][self as usize]
    }

    fn tools(self) -> impl Iterator<Item = (&'static Tool, bool)> {
        [RUST, JS, PYTHON, GO, C][self as usize].iter().map(|tool| {
            let status = Command::new("sh")
                .args(["-c", tool.probe])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status();
            (tool, status.is_ok_and(|status| status.success()))
        })
    }

    /// Names the first tool that is missing.
    pub fn check(self) -> Result<(), Problem> {
        let missing = |(tool, _): (&Tool, _)| {
            Err(Problem::new(format!("{} is missing", tool.name))
                .remedy(format!("install it: {}", tool.install)))
        };
        self.tools().find(|(_, is_there)| !is_there).map_or(Ok(()), missing)
    }
}

/// With no `language` it only reports, since nobody needs them all.
pub fn doctor(language: Option<Language>, is_quiet: bool) -> Result<()> {
    if !is_quiet {
        let chosen =
            Language::value_variants().iter().filter(|each| language.is_none_or(|one| one == **each));
        super::check::table(chosen.flat_map(|language| {
            language.tools().map(|(tool, is_there)| {
                [
                    language.name().into(),
                    tool.name.into(),
                    if is_there { "ok".into() } else { format!("missing: {}", tool.install) },
                ]
            })
        }));
    }
    Ok(language.map_or(Ok(()), Language::check)?)
}
