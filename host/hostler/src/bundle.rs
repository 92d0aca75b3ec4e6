//! All the files of one version of an app, in memory. A deploy is built from one of these and from nothing else, so
//! no path in a manifest can reach the server's disk.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use bytesize::ByteSize;
use hostler_core::disk::digest;
use hostler_store::{Listing, Store};
use parking_lot::Mutex;

use crate::manifest::Manifest;
use crate::{Files, Folder, Problem, files};

const MAX_FILES: usize = 10_000;
const MAX_BYTES: ByteSize = ByteSize::gib(1);

#[derive(Clone)]
pub struct Bundle {
    /// The digest and the content of each file, by path.
    pub files: BTreeMap<String, (String, Bytes)>,
    /// For naming files in messages.
    origin: Option<Folder>,
}

/// Remembers what is read, so that the bundle is exactly what was checked, even if a file changes meanwhile.
struct Recorder<'a>(&'a Folder, Mutex<BTreeMap<String, (String, Bytes)>>);

impl Files for Recorder<'_> {
    fn read(&self, path: &str, limit: ByteSize) -> io::Result<Bytes> {
        let content = self.0.read(path, limit)?;
        self.1.lock().insert(path.into(), (digest(&content), content.clone()));
        Ok(content)
    }

    fn name(&self, path: &str) -> String {
        self.0.name(path)
    }
}

impl Bundle {
    /// Reads the manifest and every file that it names. It blocks.
    pub fn read(folder: &Folder) -> Result<Self, Problem> {
        let recorder = Recorder(folder, Mutex::default());
        for component in Manifest::load(&recorder)?.components.values() {
            component.read(&recorder)?;
        }
        Ok(Self { files: recorder.1.into_inner(), origin: Some(folder.clone()) })
    }

    pub(crate) async fn fetch(store: &Store, listing: &Listing) -> Result<Self, Problem> {
        let too_large = || {
            Problem::new(format!("a version may have {MAX_FILES} files, of {MAX_BYTES} in all"))
                .remedy("split the app")
        };
        let (mut files, mut total) = (BTreeMap::new(), 0);
        for (path, digest) in listing {
            let content = store.get(digest.clone()).await?.ok_or_else(|| {
                Problem::new(format!("the server does not have the content of {path:?}"))
                    .remedy("upload it, then deploy again")
            })?;
            total += content.len() as u64;
            if listing.len() > MAX_FILES || total > MAX_BYTES.as_u64() {
                return Err(too_large());
            }
            files.insert(path.clone(), (digest.clone(), content));
        }
        Ok(Self { files, origin: None })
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

impl Files for Bundle {
    fn read(&self, path: &str, limit: ByteSize) -> io::Result<Bytes> {
        let (_, content) =
            self.files.get(path).ok_or(io::Error::new(io::ErrorKind::NotFound, "it is not in the upload"))?;
        files::bounded(content.clone(), limit)
    }

    fn name(&self, path: &str) -> String {
        self.origin.as_ref().map_or_else(|| path.into(), |folder| folder.name(path))
    }
}
