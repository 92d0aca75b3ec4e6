//! The caller's login for a registry, from Docker's file or from a helper that the file names.

use std::path::PathBuf;
use std::{env, fs, io};

use docker_credential::{CredentialRetrievalError as Error, DockerCredential};
use hostler::Problem;
use oci_client::secrets::RegistryAuth;
use serde::de::IgnoredAny;

use super::quoted;

pub fn file() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("DOCKER_CONFIG")
        .unwrap_or_else(|| env::home_dir().unwrap_or("/".into()).join(".docker"))
        .join("config.json")
}

pub fn find(registry: &str) -> Result<RegistryAuth, Problem> {
    let file = file();
    let login = format!("run `docker login {registry}` again, or set DOCKER_CONFIG to another folder");
    let refuse = |why: &str, remedy: &str| {
        Problem::new(format!("cannot take a login for {registry} from {}: {why}", file.display()))
            .remedy(remedy)
    };
    let text = match fs::read_to_string(&file) {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            return Err(refuse("it is not UTF-8 text", "save it as UTF-8"));
        }
        Err(error) => return Err(refuse(&error.to_string(), &login)),
    };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(RegistryAuth::Anonymous);
    }
    // The library does not say where the file is wrong.
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| refuse(&format!("it is not JSON: {error}"), "correct the file"))?;
    // Docker files its hub's login under the address of the first API.
    let key = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential_from_reader(text.as_bytes(), key) {
        // `echo user:password | base64` encodes the end of the line too.
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password.trim_end_matches(['\r', '\n']).into()))
        }
        Ok(DockerCredential::IdentityToken(_)) => Err(refuse(
            "it is an identity token, which Hostler cannot redeem",
            "log in with a user name and a password or an access token",
        )),
        Err(Error::NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
        // These words are part of the helpers' protocol.
        Err(Error::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(RegistryAuth::Anonymous)
        }
        Err(Error::HelperCommunicationError) => Err(refuse(
            "the credential helper that it names does not run",
            "put docker-credential-NAME on PATH, or take NAME out of credsStore and credHelpers",
        )),
        Err(error) => Err(refuse(&quoted(&error.to_string()), &login)),
    }
}
