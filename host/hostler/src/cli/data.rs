//! `hostler secrets`, `backup` and `restore`.

use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use futures_util::TryStreamExt;
use hostler::{Body, Problem};
use http::Method;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio_util::io::ReaderStream;

use super::manage::Server;

#[derive(clap::Args)]
pub struct Transfer {
    app: String,
    file: PathBuf,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Manage the values that an app's guests read and that nothing shows again
    Secrets {
        #[command(subcommand)]
        command: Secrets,
        #[command(flatten)]
        server: Server,
    },
    /// Copy an app's key-value store and SQL database into a file, while it runs
    Backup(Transfer),
    /// Replace an app's key-value store and SQL database with a backup, while it runs
    Restore(Transfer),
}

#[derive(clap::Subcommand)]
pub enum Secrets {
    /// Set one to what is on stdin, less a last line break. The app need not be deployed yet
    Set {
        app: String,
        name: String,
        /// Only so that one typed here is refused without being repeated
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// List their names
    List {
        app: String,
    },
    Remove {
        app: String,
        name: String,
    },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Secrets { command: Secrets::Set { app, name, value }, server } => {
                if !value.is_empty() || name.contains('=') {
                    let problem = Problem::new(
                        "a value on the command line would show in the shell's history and in the list of processes",
                    );
                    Err(problem.remedy("give it on stdin: hostler secrets set APP NAME < FILE"))?;
                }
                let value = read_secret()?;
                server
                    .client()?
                    .send::<()>(Method::PUT, &["apps", &app, "secrets", &name], "", value.len(), value.into())
                    .await?;
            }
            Self::Secrets { command: Secrets::List { app }, server } => {
                server
                    .call::<Vec<String>>(Method::GET, &["apps", &app, "secrets"])
                    .await?
                    .iter()
                    .for_each(|name| say!("{name}"));
            }
            Self::Secrets { command: Secrets::Remove { app, name }, server } => {
                server.call(Method::DELETE, &["apps", &app, "secrets", &name]).await?
            }
            Self::Backup(Transfer { app, file, server }) => {
                let response =
                    server.client()?.open(Method::GET, &["apps", &app, "data"], "", 0, Body::empty()).await?;
                let size = save(response.into_body(), &file)
                    .await
                    .with_context(|| format!("cannot write {}", file.display()))?;
                say!("wrote {} to {}", ByteSize(size), file.display());
            }
            Self::Restore(Transfer { app, file, server }) => {
                let backup = tokio::fs::File::open(&file)
                    .await
                    .with_context(|| format!("cannot read {}", file.display()))?;
                let length = backup.metadata().await?.len().try_into()?;
                let body = Body::new(StreamBody::new(
                    ReaderStream::with_capacity(backup, 256 * 1024).map_ok(Frame::data),
                ));
                server.client()?.send::<()>(Method::PUT, &["apps", &app, "data"], "", length, body).await?;
                say!("restored the data of {app}");
            }
        }
        Ok(())
    }
}

/// A byte order mark and a last line break come from how the value was saved, and are not part of it.
fn read_secret() -> Result<String> {
    if std::io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password("value: ")?);
    }
    let mut text = String::new();
    std::io::stdin().take(1 << 20).read_to_string(&mut text).context("cannot read the secret from stdin")?;
    let text = text.trim_start_matches('\u{feff}');
    match text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text) {
        "" => {
            Err(Problem::new("there is nothing on stdin").remedy("run: hostler secrets set APP NAME < FILE"))?
        }
        value => Ok(value.into()),
    }
}

/// The file is replaced only by a whole backup.
async fn save(mut body: Body, path: &Path) -> Result<u64> {
    let mut file = tempfile::NamedTempFile::new_in(Path::new(".").join(path.parent().unwrap_or(path)))?;
    while let Some(frame) = body.frame().await.transpose()? {
        file.write_all(&frame.into_data().unwrap_or_default())?;
    }
    file.as_file().sync_all()?;
    Ok(file.persist(path)?.metadata()?.len())
}
