//! The watching half of `hostler dev`: build and swap on every change, and keep the last good version.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use hostler::manifest::Manifest;
use hostler::{Bundle, Caller, Control, Folder, Origin, Period};
use hostler_core::{disk, within};
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::mpsc;

/// Editors save in several steps.
const SETTLE: Period = Period::millis(80);
/// A build that changes its own inputs never stops, so after this many in a row there is a pause between them.
const BUILDS_IN_A_ROW: usize = 3;
const PAUSE: Period = Period::seconds(2);
const IGNORED: [&str; 5] = ["target", "node_modules", "dist", "__pycache__", "venv"];

pub struct Watcher {
    app: PathBuf,
    state: PathBuf,
    control: Arc<Control>,
    watcher: RecommendedWatcher,
    events: mpsc::UnboundedReceiver<PathBuf>,
    /// The folder of sources, if anything is built or served from it.
    sources: Option<PathBuf>,
    /// The manifests, the prebuilt components and the app's files, wherever they are.
    inputs: HashSet<PathBuf>,
    outputs: HashSet<PathBuf>,
    /// What each changed file last held, so that writing the same again is no change.
    digests: HashMap<PathBuf, Option<String>>,
}

impl Watcher {
    /// Builds and deploys once. With no good version to keep, a failure here is final.
    pub async fn start(app: PathBuf, state: &Path, control: Arc<Control>) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let paths =
                event.into_iter().filter(|event| !event.kind.is_access()).flat_map(|event| event.paths);
            paths.for_each(|path| _ = sender.send(path));
        })?;
        let (sources, inputs, outputs, digests) = Default::default();
        let mut this = Self {
            app,
            state: state.canonicalize()?,
            control,
            watcher,
            events,
            sources,
            inputs,
            outputs,
            digests,
        };
        this.swap().await?;
        Ok(this)
    }

    pub async fn run(mut self) -> Result<()> {
        let mut in_a_row = 1;
        loop {
            if !self.has_changes().await {
                in_a_row = 0;
                while !self
                    .events
                    .recv()
                    .await
                    .map(|path| self.is_change(path))
                    .context("the file watcher stopped")?
                {}
                self.has_changes().await;
            } else if in_a_row >= BUILDS_IN_A_ROW {
                eprintln!(
                    "files changed during each of the last {in_a_row} builds; does the build write to its own sources?"
                );
                tokio::time::sleep(PAUSE.get()).await;
            }
            in_a_row += 1;
            if let Err(error) = self.swap().await {
                eprintln!("{}\nthe last good version is still being served", super::report(&error));
            }
        }
    }

    async fn swap(&mut self) -> Result<()> {
        let folder = Folder::open(&self.app)?;
        let manifest = Manifest::load(&folder)?;
        self.watch(&folder, &manifest)?;
        super::build::run(&self.app).await?;
        let bundle = Bundle::read(&folder)?;
        // An app under another name, from an earlier run or an earlier manifest, would hold on to this one's hosts.
        for other in
            self.control.reports(&Caller::OPERATOR).iter().filter(|other| other.id() != manifest.id())
        {
            self.control.remove(&other.id()).await?;
        }
        self.control.deploy(&Caller::OPERATOR, &bundle, Origin::Folder).await?;
        Ok(())
    }

    fn watch(&mut self, folder: &Folder, manifest: &Manifest) -> Result<()> {
        let root = Path::new(".").join(&folder.root).canonicalize()?;
        // Events name real folders, and a file that has yet to be built has only its folder to resolve.
        let real = |path: PathBuf| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let components = |is_built| {
            manifest.components.values().filter(move |it| it.build.is_some() == is_built).map(|it| &it.wasm)
        };
        // The build may make these, so they may not be there yet.
        let files = manifest.read_files(folder).unwrap_or_default();
        let inputs =
            manifest.sources.iter().chain(components(false)).chain(files.keys()).map(|path| root.join(path));
        self.inputs = inputs.chain([Path::new(".").join(&self.app)]).filter_map(real).collect();
        self.outputs = components(true).filter_map(|path| real(root.join(path))).collect();
        self.sources = components(true).chain(files.keys()).next().map(|_| root.clone());

        // Folders and not files, since editors replace a file when they save it.
        let mut folders: HashSet<&Path> = self.inputs.iter().filter_map(|file| file.parent()).collect();
        let mut tree = Vec::from_iter(self.sources.clone());
        for at in 0.. {
            let Some(entries) = tree.get(at).map(|folder| folder.read_dir()) else { break };
            let children = entries
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            tree.extend(children.map(|entry| entry.path()).filter(|path| self.is_source(path)));
        }
        folders.extend(tree.iter().map(PathBuf::as_path));
        for folder in folders {
            self.watcher
                .watch(folder, RecursiveMode::NonRecursive)
                .with_context(|| format!("cannot watch {}", folder.display()))?;
        }
        Ok(())
    }

    fn is_source(&self, path: &Path) -> bool {
        let is_noise = |name: &OsStr| {
            let name = name.to_string_lossy();
            name.starts_with(['.', '#'])
                || name.ends_with('~')
                || [".log", ".lock", "-lock.json"].iter().any(|end| name.ends_with(end))
                || IGNORED.contains(&&*name)
        };
        let inside = self.sources.as_ref().and_then(|root| path.strip_prefix(root).ok());
        inside.is_some_and(|inside| !inside.iter().any(is_noise))
            && !path.starts_with(&self.state)
            && !self.outputs.contains(path)
    }

    fn is_change(&mut self, path: PathBuf) -> bool {
        (self.inputs.contains(&path) || self.is_source(&path)) && {
            let digest = std::fs::read(&path).ok().map(|content| disk::digest(&content));
            self.digests.insert(path, digest.clone()) != Some(digest)
        }
    }

    /// Takes the events that have come, until the files that matter have been quiet for a moment.
    async fn has_changes(&mut self) -> bool {
        let mut has_changes = false;
        loop {
            let next = async {
                while !self.events.recv().await.map(|path| self.is_change(path))? {}
                Some(())
            };
            if within(SETTLE, next).await.flatten().is_none() {
                return has_changes;
            }
            has_changes = true;
        }
    }
}
