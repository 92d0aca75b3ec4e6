//! All the files of one version of an app, in memory. A deploy is built from one of these and from nothing else, so
//! no path in a manifest can reach the server's disk.

#[cfg(test)]
mod fuzz;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use hostler_core::Charge;
use hostler_core::disk::digest;
use hostler_sandbox::Refetch;
use hostler_store::{Listing, Store};
use parking_lot::Mutex;

use crate::manifest::parts::MAX_COMPONENT;
use crate::manifest::{Manifest, names};
use crate::tenants::Account;
use crate::{Caller, Files, Folder, Problem, files};

pub(crate) const MAX_FILES: usize = 10_000;
const MAX_BYTES: ByteSize = ByteSize::gib(1);

pub(crate) fn check_size(files: usize, bytes: u64) -> Result<(), Problem> {
    if files > MAX_FILES || bytes > MAX_BYTES.as_u64() {
        return Err(Problem::new(format!("a version may have {MAX_FILES} files, of {MAX_BYTES} in all"))
            .remedy("split the app"));
    }
    Ok(())
}

#[derive(Clone)]
pub struct Bundle {
    /// The digest and the content of each file, by path.
    pub files: BTreeMap<String, (String, Bytes)>,
    /// For naming files in messages.
    origin: Option<Folder>,
    /// Where the files will be once this is gone.
    store: Option<Store>,
    _charges: Arc<[Charge]>,
}

/// Remembers what is read, so that the bundle is exactly what was checked, even if a file changes meanwhile.
struct Recorder<'a>(&'a Folder, Mutex<BTreeMap<String, (String, Bytes)>>);

impl Files for Recorder<'_> {
    fn read(&self, path: &str, limit: ByteSize) -> io::Result<Bytes> {
        let content = self.0.read(path, limit)?;
        self.1.lock().insert(path.into(), (digest(&content), content.clone()));
        Ok(content)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.0.list(folder)
    }

    fn name(&self, path: &str) -> String {
        self.0.name(path)
    }
}

impl Bundle {
    /// The path of the one file that every bundle has.
    pub const MANIFEST: &str = files::MANIFEST;

    /// Whether files of these sizes fit in one, to ask before they are fetched.
    pub fn check_sizes(sizes: impl IntoIterator<Item = u64>) -> Result<(), Problem> {
        let mut total = 0;
        for (before, size) in sizes.into_iter().enumerate() {
            if size > MAX_COMPONENT.as_u64() {
                return Err(
                    Problem::new(format!("a file may have {MAX_COMPONENT}")).remedy("make it smaller")
                );
            }
            total += size;
            check_size(before + 1, total)?;
        }
        Ok(())
    }

    /// Reads the manifest and every file that it names. It blocks.
    pub fn read(folder: &Folder) -> Result<Self, Problem> {
        let recorder = Recorder(folder, Mutex::default());
        let manifest = Manifest::load(&recorder)?;
        manifest.read_files(&recorder)?;
        manifest.upstreams.values().try_for_each(|upstream| upstream.roots(&recorder).map(drop))?;
        for component in manifest.components.values() {
            component.read(&recorder)?;
        }
        Ok(Self { origin: Some(folder.clone()), ..Self::of(recorder.1.into_inner()) })
    }

    /// An app that is one component, which gets every route.
    pub fn component(name: &str, wasm: Bytes) -> Result<Self, Problem> {
        let manifest = files::only(&names::given(name)?, "app.wasm");
        Ok(Self::from_iter([(files::MANIFEST.into(), manifest.into()), ("app.wasm".into(), wasm)]))
    }

    fn of(files: BTreeMap<String, (String, Bytes)>) -> Self {
        Self { files, origin: None, store: None, _charges: Arc::default() }
    }

    /// Only from among the files that `caller` has uploaded. While it is in memory, it counts against `account`.
    pub(crate) async fn fetch(
        store: &Store,
        listing: &Listing,
        caller: &Caller,
        account: &Account,
    ) -> Result<Self, Problem> {
        let (mut files, mut charges, mut total) = (BTreeMap::new(), Vec::new(), 0);
        for (path, digest) in listing {
            let content =
                store.get(caller.name().map(Into::into), digest.clone()).await?.ok_or_else(|| {
                    Problem::new(format!("the server does not have the content of {path:?}"))
                        .remedy("upload it, then deploy again")
                })?;
            total += content.len() as u64;
            check_size(listing.len(), total)?;
            charges.push(account.charge(content.len() as u64)?);
            files.insert(path.clone(), (digest.clone(), content));
        }
        Ok(Self { _charges: charges.into(), ..Self::of(files) })
    }

    pub(crate) fn kept_in(&self, store: &Store) -> Self {
        Self { store: Some(store.clone()), ..self.clone() }
    }

    pub fn listing(&self) -> Listing {
        self.files.iter().map(|(path, (digest, _))| (path.clone(), digest.clone())).collect()
    }

    /// Off the workers, since a manifest may have megabytes.
    pub(crate) async fn manifest(&self) -> Result<Manifest, Problem> {
        let bundle = self.clone();
        tokio::task::spawn_blocking(move || Manifest::load(&bundle)).await.map_err(Problem::of)?
    }
}

/// From each file's path and content. One of them must be `hostler.toml`.
impl FromIterator<(String, Bytes)> for Bundle {
    fn from_iter<I: IntoIterator<Item = (String, Bytes)>>(files: I) -> Self {
        Self::of(files.into_iter().map(|(path, content)| (path, (digest(&content), content))).collect())
    }
}

impl Files for Bundle {
    fn read(&self, path: &str, limit: ByteSize) -> io::Result<Bytes> {
        let (_, content) =
            self.files.get(path).ok_or(io::Error::new(io::ErrorKind::NotFound, "it is not in the upload"))?;
        files::bounded(content.clone(), limit)
    }

    fn name(&self, path: &str) -> String {
        self.origin.as_ref().map_or_else(|| path.into(), |folder| folder.name(path))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{folder}/");
        let below = self.files.range(prefix.clone()..).take_while(|(path, _)| path.starts_with(&prefix));
        let paths = self.files.get_key_value(folder).into_iter().chain(below).map(|(path, _)| path);
        Ok(paths.filter(|path| !path.split('/').any(files::is_hidden)).cloned().collect())
    }

    fn digest(&self, path: &str, content: &[u8]) -> String {
        self.files.get(path).map_or_else(|| digest(content), |(digest, _)| digest.clone())
    }

    fn refetch(&self) -> Option<Refetch> {
        let store = self.store.clone()?;
        Some(Arc::new(move |digest| {
            let store = store.clone();
            Box::pin(async move { store.get(None, digest).await.ok().flatten() })
        }))
    }
}
