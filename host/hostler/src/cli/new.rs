//! `hostler new` and `hostler sdk`, from the SDKs and templates that the binary carries.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use hostler::Problem;
use include_dir::{Dir, DirEntry, include_dir};
use toml::{Table, Value};

use super::languages::Language;

/// Links into `guest-sdk`. Cargo leaves a folder with a `Cargo.toml` out of a package, so such files have other names here.
static SDKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdks");
const SDK: &str = "hostler-sdk";
const NOT_COPIED: [&str; 3] = ["template", "member.toml", "workspace.toml"];
const IGNORED: &str = "target/\n.hostler/\nnode_modules/\n.venv/\n__pycache__/\n";

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn copy(from: &Dir, to: &Path) -> Result<()> {
    from.entries().iter().try_for_each(|entry| {
        let name = entry.path().file_name().unwrap_or_default().to_string_lossy();
        match entry {
            _ if NOT_COPIED.contains(&&*name) => Ok(()),
            DirEntry::Dir(inner) => copy(inner, &to.join(&*name)),
            DirEntry::File(file) => {
                write(&to.join(name.strip_suffix(".in").unwrap_or(&name)), file.contents())
            }
        }
    })
}

/// The Rust SDK's manifest, with what it takes from its workspace written out.
fn rust_manifest() -> Option<String> {
    let read = |name| SDKS.get_file(format!("rust/{name}.toml"))?.contents_utf8()?.parse::<Table>().ok();
    let (mut own, workspace) = (read("member")?, read("workspace")?.remove("workspace")?);
    own.retain(|key, _| key != "lints" && key != "dev-dependencies");
    for section in ["package", "dependencies"] {
        for (key, value) in own.get_mut(section)?.as_table_mut()? {
            let Some(more) = value.as_table_mut().and_then(|table| table.remove("workspace").map(|_| table))
            else {
                continue;
            };
            match workspace.get(section)?.get(key)?.clone() {
                inherited if more.is_empty() => *value = inherited,
                Value::Table(inherited) => more.extend(inherited),
                version => _ = more.insert("version".into(), version),
            }
        }
    }
    Some(own.to_string())
}

/// Writes `DIR/hostler-sdk`, in the place of any that is there.
pub fn write_sdk(dir: &Path, language: Language) -> Result<()> {
    let folder = dir.join(SDK);
    if folder.join("build.sh").exists() {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot replace {}", folder.display()))?;
    }
    copy(SDKS.get_dir(language.name()).context("this binary lacks that SDK")?, &folder)?;
    match language {
        Language::Rust => {
            write(&folder.join("Cargo.toml"), rust_manifest().context("this binary's Rust SDK is damaged")?)
        }
        _ => Ok(()),
    }
}

pub fn run(dir: &Path, language: Language, is_middleware: bool) -> Result<()> {
    if dir.read_dir().into_iter().flatten().flatten().any(|entry| entry.file_name() != ".git") {
        Err(Problem::new(format!("{} is not empty", dir.display()))
            .remedy("name a new folder; `hostler sdk` adds only the SDK to an app"))?;
    }
    write_sdk(dir, language)?;
    for part in ["common", if is_middleware { "middleware" } else { "handler" }] {
        SDKS.get_dir(format!("{}/template/{part}", language.name()))
            .map_or(Ok(()), |files| copy(files, dir))?;
    }
    let name = hostler::app_name(&dir.canonicalize()?.file_name().unwrap_or_default().to_string_lossy());
    let route = if is_middleware {
        "builtin = \"health\"\nlayers = [{ component = \"app\" }]"
    } else {
        "handler = \"app\""
    };
    let component = format!("[components.app]\nwasm = \"target/app.wasm\"\nbuild = \"sh {SDK}/build.sh\"");
    write(
        &dir.join("hostler.toml"),
        format!("name = \"{name}\"\n\n{component}\n\n[[routes]]\npath = \"/{{*rest}}\"\n{route}\n"),
    )?;
    write(&dir.join(".gitignore"), IGNORED)?;
    say!("made {}; to run it: hostler dev {0}", dir.display());
    if let Err(problem) = language.check() {
        eprintln!("{}", problem.to_string().replacen("error", "warning", 1));
    }
    Ok(())
}
