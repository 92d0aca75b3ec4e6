//! An app as a manifest and blobs, and back. A bare component is exactly the CNCF's Wasm OCI Artifact layout. An app's
//! other files follow its first component as further layers, each with its path for a title.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use bytesize::ByteSize;
use hostler::manifest::Manifest;
use hostler::{Bundle, Folder, Problem, app_name};
use hostler_sandbox::Shape;
use oci_client::Reference;
use oci_client::annotations::ORG_OPENCONTAINERS_IMAGE_TITLE as TITLE;
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    OciDescriptor, OciManifest,
};
use serde_json::{Value, json};

use super::{SCHEME, quoted};

const WASM: &str = "application/wasm";
const WASM_CONFIG: &str = "application/vnd.wasm.config.v0+json";
/// For an app with no component, whose first layer no other tool should take for one.
const PLAIN_CONFIG: &str = "application/vnd.hostler.config.v0+json";
const FILE: &str = "application/octet-stream";
/// How oras marks a folder that it has made into an archive.
const ARCHIVE: &str = "io.deis.oras.content.unpack";
/// What the distribution spec expects every registry to take. It holds 10,000 files with paths of about 200 bytes.
const MAX_MANIFEST: ByteSize = ByteSize::mib(4);

pub fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hostler_core::disk::digest(content))
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blob {
    pub digest: String,
    pub size: u64,
}

/// What a push sends.
pub struct Artifact {
    pub manifest: Bytes,
    /// By digest, so files with the same content are sent once.
    pub blobs: BTreeMap<String, Bytes>,
}

impl Artifact {
    pub fn of(folder: &Folder) -> Result<Self, Problem> {
        let bundle = Bundle::read(folder)?;
        let app = Manifest::load(&bundle)?;
        // Other tools run the first layer, so a handler goes before a middleware.
        let handlers = app.routes.iter().filter_map(|route| app.components.get(&route.target.name));
        let first = handlers.chain(app.components.values()).next().map(|component| &component.wasm);
        let components: BTreeSet<_> = app.components.values().map(|component| &component.wasm).collect();
        let mut files = Vec::from_iter(&bundle.files);
        files.retain(|(path, _)| !folder.is_bare() || components.contains(path));
        files.sort_by_key(|(path, _)| (Some(*path) != first, !components.contains(path)));
        Bundle::check_sizes(files.iter().map(|(_, (_, content))| content.len() as u64))?;

        let (mut layers, mut blobs, mut world) = (Vec::new(), BTreeMap::new(), None);
        for (path, (hash, content)) in files {
            let is_component = components.contains(path);
            if is_component {
                world.get_or_insert(describe(path, content)?);
            }
            let (kind, digest) = (if is_component { WASM } else { FILE }, format!("sha256:{hash}"));
            layers.push(
                json!({ "mediaType": kind, "digest": digest, "size": content.len(), "annotations": { TITLE: path } }),
            );
            blobs.insert(digest, content.clone());
        }
        let digests = Vec::from_iter(layers.iter().map(|layer| &layer["digest"]));
        let (kind, config) = match world {
            // Readers require a date. A fixed one gives the same app the same digest.
            Some(world) => (
                WASM_CONFIG,
                json!({
                    "created": "1970-01-01T00:00:00Z",
                    "architecture": "wasm",
                    "os": "wasip2",
                    "layerDigests": digests,
                    "component": world,
                }),
            ),
            None => (PLAIN_CONFIG, json!({ "layerDigests": digests })),
        };
        let config = Bytes::from(config.to_string());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": { "mediaType": kind, "digest": digest(&config), "size": config.len() },
            "layers": layers,
        });
        blobs.insert(digest(&config), config);
        let manifest = Bytes::from(manifest.to_string());
        check_length(&manifest)?;
        Ok(Self { manifest, blobs })
    }
}

/// A component's imports and exports, once it is known to be one that a server would take.
fn describe(path: &str, wasm: &[u8]) -> Result<Value, Problem> {
    let shape = Shape::of(wasm)
        .map_err(|error| Problem::new(format!("{path}: {}", error.problem)).remedy(error.remedy))?;
    let Ok(wit_component::DecodedWasm::Component(resolve, world)) = wit_component::decode(wasm) else {
        return Err(Problem::new(format!("{path}: WIT cannot describe this component"))
            .remedy("build it again with a current toolchain"));
    };
    let exports = Vec::from_iter(resolve.worlds[world].exports.keys().map(|key| resolve.name_world_key(key)));
    Ok(json!({ "imports": shape.imports, "exports": exports }))
}

fn check_length(manifest: &[u8]) -> Result<(), Problem> {
    if manifest.len() as u64 > MAX_MANIFEST.as_u64() {
        return Err(Problem::new(format!("the OCI manifest, which lists the files, is over {MAX_MANIFEST}"))
            .remedy("give the app fewer files or shorter paths, or deploy its folder"));
    }
    Ok(())
}

/// What a pull is to fetch, within a bundle's limits.
pub struct Contents {
    /// A title is only ever a key in the bundle, and never a path on this machine.
    files: BTreeMap<String, Blob>,
    /// The one file is a component, and its title the app's name.
    is_bare: bool,
}

impl Contents {
    pub fn of(manifest: &[u8], reference: &Reference) -> Result<Self, Problem> {
        let refuse = |why: &str, remedy: &str| {
            Problem::new(format!("{SCHEME}{reference} {}", quoted(why))).remedy(remedy)
        };
        let push = "push the app with `hostler push`, or one component as a layer of type application/wasm";
        check_length(manifest)?;
        let manifest = match serde_json::from_slice(manifest) {
            Ok(OciManifest::Image(manifest)) => manifest,
            Ok(OciManifest::ImageIndex(_)) => {
                return Err(refuse("is an index of manifests", "name one of them, as NAME@sha256:DIGEST"));
            }
            Err(_) => return Err(refuse("is not an OCI manifest", push)),
        };
        let is_bare = !manifest.layers.iter().any(|layer| title(layer) == Some(Bundle::MANIFEST));
        let layers = Vec::from_iter(manifest.layers.iter().filter(|layer| !is_bare || is_component(layer)));
        let is_image =
            [IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE].contains(&&*manifest.config.media_type);
        match layers.len() {
            0 if is_image => return Err(refuse("is a container image, not a component or an app", push)),
            0 => return Err(refuse("has neither a component nor a hostler.toml", push)),
            2.. if is_bare => return Err(refuse("has several components and no hostler.toml", push)),
            _ => {}
        }
        let name = app_name(reference.repository().rsplit('/').next().unwrap_or_default());
        let mut files = BTreeMap::new();
        for layer in layers {
            let path = if is_bare { Some(&*name) } else { title(layer) };
            let path = path.ok_or_else(|| refuse("has a layer with no title", push))?;
            if annotation(layer, ARCHIVE) == Some("true") {
                return Err(refuse(&format!("has {path:?} as an archive of a folder"), push));
            }
            let blob = blob(layer)
                .ok_or_else(|| refuse(&format!("has no SHA-256 or no size for {path:?}"), push))?;
            if files.insert(path.into(), blob).is_some() {
                return Err(refuse(&format!("has two layers with the title {path:?}"), push));
            }
        }
        Bundle::check_sizes(files.values().map(|blob| blob.size))?;
        Ok(Self { files, is_bare })
    }

    pub fn blobs(&self) -> BTreeSet<Blob> {
        self.files.values().cloned().collect()
    }

    pub fn bundle(&self, fetched: &BTreeMap<Blob, Bytes>) -> Result<Bundle, Problem> {
        let files =
            self.files.iter().filter_map(|(path, blob)| Some((path.clone(), fetched.get(blob)?.clone())));
        match files.clone().next() {
            Some((name, wasm)) if self.is_bare => Bundle::component(&name, wasm),
            _ => Ok(files.collect()),
        }
    }
}

fn annotation<'a>(layer: &'a OciDescriptor, name: &str) -> Option<&'a str> {
    Some(layer.annotations.as_ref()?.get(name)?)
}

fn title(layer: &OciDescriptor) -> Option<&str> {
    annotation(layer, TITLE)
}

/// The types from before the standard all end in `+wasm`, and oras calls any file a tar unless it is told better.
fn is_component(layer: &OciDescriptor) -> bool {
    let is_named = title(layer).is_some_and(|title| title.to_ascii_lowercase().ends_with(".wasm"));
    let kind = &*layer.media_type;
    kind == WASM || kind.ends_with("+wasm") || (is_named && [IMAGE_LAYER_MEDIA_TYPE, FILE].contains(&kind))
}

/// Leaves the layer's `urls` behind, which the client would follow. The digest is checked since it goes into a URL.
fn blob(layer: &OciDescriptor) -> Option<Blob> {
    let hash = layer.digest.strip_prefix("sha256:")?;
    let is_hash = hash.len() == 64 && hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_hash.then_some(Blob { digest: layer.digest.clone(), size: layer.size.try_into().ok()? })
}
