//! `hostler push`, and the pull of `hostler deploy oci://…`. Both run with the caller's credentials and network. The
//! server never talks to a registry, so a tenant has nothing of the operator's to borrow.

mod credentials;
mod layout;
mod registry;

use std::path::Path;

use anyhow::Result;
use hostler::{Bundle, Folder, Problem};
use oci_client::{Reference, RegistryOperation};

use self::layout::{Artifact, Contents};
use self::registry::Registry;

const SCHEME: &str = "oci://";

pub async fn push(app: &Path, target: &str) -> Result<()> {
    let reference = parse(target)?;
    if reference.digest().is_some() {
        let problem = Problem::new(format!("cannot push to a digest, as {target} is"));
        return Err(problem.remedy("write oci://REGISTRY/NAME:TAG; the push prints the digest").into());
    }
    let artifact = Artifact::of(&Folder::open(app)?)?;
    Registry::open(&reference, RegistryOperation::Push).await?.push(&artifact).await?;
    say!("{SCHEME}{}", reference.clone_with_digest(layout::digest(&artifact.manifest)));
    Ok(())
}

/// `app`, if it names something in a registry and not on this machine.
pub fn source(app: &Path) -> Option<&str> {
    app.to_str().filter(|app| app.starts_with(SCHEME))
}

pub async fn pull(source: &str) -> Result<Bundle, Problem> {
    let reference = parse(source)?;
    let registry = Registry::open(&reference, RegistryOperation::Pull).await?;
    let (manifest, digest) = registry.manifest().await?;
    let contents = Contents::of(&manifest, &reference)?;
    let bundle = contents.bundle(&registry.blobs(contents.blobs()).await?)?;
    say!("pulled {SCHEME}{}", reference.clone_with_digest(digest));
    Ok(bundle)
}

fn parse(text: &str) -> Result<Reference, Problem> {
    let refuse = |why: &str| {
        Problem::new(format!("{text:?} is not a reference: {why}")).remedy(
            "write oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:DIGEST, with NAME in lower case",
        )
    };
    let rest = text.strip_prefix(SCHEME).ok_or_else(|| refuse("it does not begin with oci://"))?;
    // Docker takes any other first word for a user of its hub, so a slip would publish the app there.
    if !rest.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost") {
        return Err(refuse("it needs a name, after a registry whose host has a dot or a port"));
    }
    Reference::try_from(rest).map_err(|error| refuse(&error.to_string()))
}

/// What a registry or a helper says, made fit for a terminal.
fn quoted(said: &str) -> String {
    said.trim().chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
