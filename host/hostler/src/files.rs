//! Where an app's files come from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use bytesize::ByteSize;

use crate::Problem;

/// The name that every app's first manifest is read by.
pub const MANIFEST: &str = "hostler.toml";

/// An app's files, by the paths that its manifests use.
pub trait Files: Send + Sync {
    fn read(&self, path: &str, limit: ByteSize) -> io::Result<Bytes>;

    /// The paths of the files in a folder and below it, or of one file, except for hidden ones.
    fn list(&self, _folder: &str) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn digest(&self, _path: &str, content: &[u8]) -> String {
        hostler_core::disk::digest(content)
    }

    /// What to call the file in a message.
    fn name(&self, path: &str) -> String {
        path.into()
    }

    /// How to get a component again later. Without it, the component's code is never unloaded.
    fn refetch(&self) -> Option<hostler_sandbox::Refetch> {
        None
    }
}

/// An app on this machine's disk.
#[derive(Clone, Debug)]
pub struct Folder {
    pub root: PathBuf,
    manifest: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    File(PathBuf),
    /// A bare component's.
    Implied(String),
}

impl Folder {
    /// `path` is a folder with a `hostler.toml`, a manifest itself, or a bare component, which gets every route.
    pub fn open(path: &Path) -> Result<Self, Problem> {
        let remedy = "an app is a folder with a hostler.toml (in lower case), or a .wasm file";
        let file = if path.is_dir() { path.join(MANIFEST) } else { path.into() };
        if let Err(error) = file.metadata() {
            return Err(Problem::new(format!("cannot open {}: {error}", file.display())).remedy(remedy));
        }
        let root = file.parent().unwrap_or(Path::new("")).into();
        let is_manifest = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        Ok(Self {
            root,
            manifest: if is_manifest { Origin::File(file) } else { Origin::Implied(implied(&file)) },
        })
    }

    /// Whether it is a component with no manifest of its own.
    pub fn is_bare(&self) -> bool {
        matches!(self.manifest, Origin::Implied(_))
    }
}

/// A valid name for an app, from a file's or a folder's.
pub fn app_name(stem: &str) -> String {
    let words: Vec<&str> =
        stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = if words.is_empty() { "app".into() } else { words.join("-").to_ascii_lowercase() };
    name[..name.len().min(63)].trim_end_matches('-').into()
}

fn implied(component: &Path) -> String {
    let name = app_name(&component.file_stem().unwrap_or_default().to_string_lossy());
    only(&name, &component.file_name().unwrap_or_default().to_string_lossy())
}

/// The manifest of an app that is one component, which gets every route. `name` must be a valid one.
pub(crate) fn only(name: &str, wasm: &str) -> String {
    let wasm = toml::Value::from(wasm);
    format!(
        "name = '{name}'\ncomponents.{name}.wasm = {wasm}\nroutes = [{{ path = '/{{*path}}', handler = '{name}' }}]\n"
    )
}

/// Whether a file or a folder is one that tools leave about, such as `.git` and `.env`.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') && name != ".well-known"
}

/// A link could publish any file of this machine.
fn not_plain(path: &Path) -> io::Error {
    io::Error::other(format!("{} is a link, or not a plain file with a UTF-8 name", path.display()))
}

impl Files for Folder {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        // The walk sees only the last step of the way to the folder. The app's own folder may be a link.
        let way = Path::new(folder).ancestors().filter(|step| step.file_name().is_some());
        if let Some(link) = way.map(|step| self.root.join(step)).find(|step| step.is_symlink()) {
            return Err(not_plain(&link));
        }
        let walk = walkdir::WalkDir::new(self.root.join(folder)).sort_by_file_name().into_iter();
        let mut paths = Vec::new();
        for entry in walk.filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy())) {
            let entry = entry?;
            let path = entry.path().strip_prefix(&self.root).ok().and_then(Path::to_str);
            match (path, entry.file_type()) {
                (_, kind) if kind.is_dir() => {}
                (Some(path), kind) if kind.is_file() => paths.push(path.into()),
                _ => return Err(not_plain(entry.path())),
            }
            if paths.len() > crate::bundle::MAX_FILES {
                break;
            }
        }
        Ok(paths)
    }

    fn read(&self, path: &str, limit: ByteSize) -> io::Result<Bytes> {
        match (path, &self.manifest) {
            (MANIFEST, Origin::Implied(text)) => Ok(text.clone().into()),
            (MANIFEST, Origin::File(file)) => read(file, limit),
            _ => read(&self.root.join(path), limit),
        }
    }

    fn name(&self, path: &str) -> String {
        match (path, &self.manifest) {
            (MANIFEST, Origin::Implied(_)) => String::new(),
            (MANIFEST, Origin::File(file)) => file.display().to_string(),
            _ => self.root.join(path).display().to_string(),
        }
    }
}

pub(crate) fn read(path: &Path, limit: ByteSize) -> io::Result<Bytes> {
    let mut content = Vec::new();
    File::open(path)?.take(limit.as_u64() + 1).read_to_end(&mut content)?;
    bounded(content.into(), limit)
}

pub(crate) fn bounded(content: Bytes, limit: ByteSize) -> io::Result<Bytes> {
    match content.len() as u64 > limit.as_u64() {
        true => Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {limit}"))),
        false => Ok(content),
    }
}
