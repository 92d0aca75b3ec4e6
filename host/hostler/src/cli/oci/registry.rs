//! The transfers to and from one repository, and what each failure means to the caller.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hostler::Problem;
use hostler_core::{Period, within};
use http::HeaderValue;
use indicatif::ProgressBar;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError as Failure, OciErrorCode as Code};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use tokio::sync::Notify;

use super::layout::{Artifact, Blob};
use super::{SCHEME, credentials, quoted};
use crate::cli::manage::progress_bar;

const LOGIN: Period = Period::seconds(10);
/// For a manifest, and between any two pieces of blobs.
const STALL: Period = Period::seconds(30);
/// Blobs at once. Small files cost round trips, and not bandwidth.
const PARALLEL: usize = 8;
const CHUNK: usize = 64 * 1024;
/// Also those that are of no use, which a registry would otherwise call missing.
const MANIFESTS: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
const TRUST: &str = "for a private CA, set SSL_CERT_FILE to its PEM file";

pub struct Registry {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

/// Tells both the user and the stall timer that a transfer moves.
#[derive(Clone)]
struct Progress(ProgressBar, Arc<Notify>);

impl Progress {
    fn add(&self, bytes: usize) {
        self.0.inc(bytes as u64);
        self.1.notify_one();
    }
}

impl Registry {
    pub async fn open(reference: &Reference, operation: RegistryOperation) -> Result<Self, Problem> {
        let host = reference.registry().split(':').next().unwrap_or_default();
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback());
        let (auth, client) =
            (credentials::find(reference.registry())?, client(ClientProtocol::Https, is_loopback)?);
        let mut registry = Self { client, reference: reference.clone(), auth };
        let mut outcome = registry.log_in(operation).await?;
        if is_loopback
            && matches!(&outcome, Err(Failure::RequestError(error)) if error.is_connect() && !is_distrust(error))
        {
            registry.client = self::client(ClientProtocol::Http, true)?;
            outcome = registry.log_in(operation).await?;
        }
        let token = outcome.map_err(|error| registry.explain(error))?;
        // The client would panic on it.
        if token.is_some_and(|token| HeaderValue::from_str(&token).is_err()) {
            return Err(registry.explain(Failure::RegistryTokenDecodeError("no header can hold it".into())));
        }
        Ok(registry)
    }

    async fn log_in(&self, operation: RegistryOperation) -> Result<Result<Option<String>, Failure>, Problem> {
        within(LOGIN, self.client.auth(&self.reference, &self.auth, operation))
            .await
            .ok_or_else(|| self.stalled(LOGIN))
    }

    /// With its digest. The client checks it against the one that was asked for, and the one that the registry gives.
    pub async fn manifest(&self) -> Result<(Bytes, String), Problem> {
        self.once(self.client.pull_manifest_raw(&self.reference, &self.auth, &MANIFESTS)).await
    }

    pub async fn blobs(&self, blobs: BTreeSet<Blob>) -> Result<BTreeMap<Blob, Bytes>, Problem> {
        let progress = progress("pulling", blobs.iter().map(|blob| blob.size).sum());
        let pulls = stream::iter(blobs).map(|blob| self.pull_blob(blob, &progress));
        self.watch(&progress, pulls.buffer_unordered(PARALLEL).try_collect()).await
    }

    async fn pull_blob(&self, blob: Blob, progress: &Progress) -> Result<(Blob, Bytes), Problem> {
        let pieces = self.client.pull_blob_stream(&self.reference, &*blob.digest).await;
        let (mut pieces, mut content) = (pieces.map_err(|error| self.explain(error))?, Vec::new());
        let damaged = |what| self.damaged(&format!("the layer {} does not match its {what}", blob.digest));
        // The stream ends in an error unless it has the digest.
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|error| match error.get_ref() {
                Some(cause) if cause.is::<DigestError>() => damaged("digest"),
                _ => self.unreachable(&error),
            })?;
            if (content.len() + piece.len()) as u64 > blob.size {
                return Err(damaged("size"));
            }
            content.extend_from_slice(&piece);
            progress.add(piece.len());
        }
        if content.len() as u64 != blob.size {
            return Err(damaged("size"));
        }
        Ok((blob, content.into()))
    }

    /// The manifest goes last, so the tag moves only once all is there.
    pub async fn push(&self, Artifact { manifest, blobs }: &Artifact) -> Result<(), Problem> {
        let progress = progress("pushing", blobs.values().map(|content| content.len() as u64).sum());
        let pushes =
            stream::iter(blobs).map(|(digest, content)| self.push_blob(digest, content.clone(), &progress));
        self.watch(&progress, pushes.buffer_unordered(PARALLEL).try_collect::<()>()).await?;
        let kind = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        self.once(self.client.push_manifest_raw(&self.reference, manifest.clone(), kind)).await.map(drop)
    }

    async fn push_blob(&self, digest: &str, content: Bytes, progress: &Progress) -> Result<(), Problem> {
        let (length, progress) = (content.len(), progress.clone());
        // Some registries refuse the question until the repository exists. Any real fault shows in the upload.
        if self.client.blob_exists(&self.reference, digest).await.unwrap_or(false) {
            progress.add(length);
            return Ok(());
        }
        let pieces = stream::iter((0..length).step_by(CHUNK)).map(move |at| {
            let piece = content.slice(at..length.min(at + CHUNK));
            progress.add(piece.len());
            Ok(piece)
        });
        let outcome =
            self.client.push_blob_stream(&self.reference, pieces, digest, Some(length as u64)).await;
        outcome.map(drop).map_err(|error| self.explain(error))
    }

    async fn once<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T, Problem> {
        within(STALL, request).await.ok_or_else(|| self.stalled(STALL))?.map_err(|error| self.explain(error))
    }

    /// The client's own timeout counts a whole upload, and so would cut a slow one that moves.
    async fn watch<T>(
        &self,
        Progress(bar, moved): &Progress,
        work: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = async { while within(STALL, moved.notified()).await.is_some() {} } => Err(self.stalled(STALL)),
        };
        bar.finish_and_clear();
        outcome
    }

    fn explain(&self, failure: Failure) -> Problem {
        let has = |codes: &[Code]| match &failure {
            Failure::RegistryError { envelope, .. } => {
                envelope.errors.iter().any(|error| codes.contains(&error.code))
            }
            _ => false,
        };
        match &failure {
            Failure::RequestError(error) => self.unreachable(error),
            Failure::DigestError(error) => self.damaged(&format!("its digest does not match: {error}")),
            Failure::AuthenticationFailure(_)
            | Failure::UnauthorizedError { .. }
            | Failure::ServerError { code: 401 | 403, .. } => self.denied(),
            _ if has(&[Code::Unauthorized, Code::Denied]) => self.denied(),
            _ if has(&[Code::ManifestUnknown, Code::NameUnknown, Code::NotFound]) => {
                Problem::new(format!("{SCHEME}{} does not exist", self.reference))
                    .remedy("check the name and the tag, or push it with `hostler push`")
            }
            _ if has(&[Code::BlobUnknown]) => self.damaged("the registry lacks one of its layers"),
            _ => {
                // An upload's URL carries its state, which is long and tells the reader nothing.
                let said = match &failure {
                    Failure::ServerError { code, message, .. } => format!("{code} {message}"),
                    _ => failure.to_string(),
                };
                Problem::new(format!("{} answered: {}", self.reference.registry(), quoted(&said)))
                    .remedy("check that it is an OCI registry that takes artifacts, and try again")
            }
        }
    }

    fn denied(&self) -> Problem {
        let (registry, name, file) =
            (self.reference.registry(), self.reference.repository(), credentials::file());
        let file = file.display();
        Problem::new(match &self.auth {
            RegistryAuth::Basic(user, _) => {
                format!("{registry} refuses the login of {user:?}, from {file}, for {name}")
            }
            _ => format!("{registry} needs a login for {name}, and {file} has none"),
        })
        .remedy(format!("check the name, and run `docker login {registry}` or `oras login {registry}`"))
    }

    fn damaged(&self, why: &str) -> Problem {
        Problem::new(format!("{SCHEME}{} is damaged or has been altered: {}", self.reference, quoted(why)))
            .remedy("nothing was deployed; delete it from the registry, and push it again")
    }

    fn stalled(&self, limit: Period) -> Problem {
        Problem::new(format!("{} did not answer for {limit}", self.reference.registry()))
            .remedy("check the address, the network and HTTPS_PROXY, and try again")
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> Problem {
        let remedy =
            "check the address, the network and HTTPS_PROXY; only a registry on loopback may go without TLS";
        Problem::new(format!("the connection to {} failed: {}", self.reference.registry(), root_cause(error)))
            .remedy(if is_distrust(error) { TRUST } else { remedy })
    }
}

fn client(protocol: ClientProtocol, is_loopback: bool) -> Result<Client, Problem> {
    Client::try_from(ClientConfig {
        protocol,
        // Registries disagree on the sizes of chunks, and all take a blob whole.
        use_monolithic_push: true,
        user_agent: concat!("hostler/", env!("CARGO_PKG_VERSION")),
        // A password in the clear must not go to the environment's proxy. The only way to turn that off is to name
        // another, and exempt every host from it.
        http_proxy: is_loopback.then(|| "http://localhost".into()),
        no_proxy: Some("*,0.0.0.0/0,::/0".into()),
        ..ClientConfig::default()
    })
    .map_err(|error| {
        Problem::new(format!("cannot set up TLS: {}", root_cause(&error)))
            .remedy(format!("install the system's CA certificates; {TRUST}"))
    })
}

fn progress(verb: &'static str, total: u64) -> Progress {
    let bar = progress_bar().with_message(verb);
    bar.set_length(total);
    Progress(bar, Arc::default())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    quoted(&anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default())
}

/// By its words, since `io::Error` hides rustls's error from the chain of causes.
fn is_distrust(error: &(dyn Error + 'static)) -> bool {
    root_cause(error).contains("invalid peer certificate")
}
