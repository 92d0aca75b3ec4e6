//! Files that are either whole or absent, whenever the process or the disk gives out.

use std::fs::{DirBuilder, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

/// Makes a folder, and its parents, that only the owner can enter.
pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces `path` in one step with a file that only the owner can read.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    private_dir(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(dir)?.sync_all()
}

/// Deletes what a [`write()`] in `dir` left behind when its process was killed.
pub fn remove_leftovers(dir: &Path) {
    let is_stale = |entry: &DirEntry| {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        entry.file_name().as_encoded_bytes().starts_with(b".tmp") && age() > Some(Duration::from_secs(3600))
    };
    dir.read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_stale)
        .for_each(|entry| _ = std::fs::remove_file(entry.path()));
}

/// The name that content is stored and cached under: its SHA-256, in hex.
pub fn digest(content: &[u8]) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(content))
}
