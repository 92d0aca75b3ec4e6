//! The local CA as a stored value, which a fleet's nodes share.

use hostler_core::disk;

use super::Control;
use crate::Problem;

/// The local CA, as it is kept in the state folder.
const CA_FILES: [&str; 3] = ["ca.key", "ca.pem", "leaf.key"];
pub(super) const CA: &str = "local-ca";

impl Control {
    /// Makes the first node's local CA every node's, so that clients need to trust only one.
    pub(super) async fn share_ca(&self) -> Result<(), Problem> {
        let config = &self.host.config;
        if self.store.fleet().is_none() || !config.tls.certificates.is_empty() {
            return Ok(());
        }
        let had = read_ca(&config.state);
        hostler_transport::Tls::new(&config.tls, &config.state, None).map_err(Problem::of)?;
        let own = read_ca(&config.state).ok_or_else(|| Problem::new("cannot read the local CA"))?;
        let shared = self.store.offer_value(CA.into(), own.clone()).await?;
        if shared != own {
            let write = |name: &str, text: &str| {
                disk::write(&config.state.join(name), text.as_bytes()).map_err(Problem::of)
            };
            // Clients may trust the one that it had.
            had.map_or(Ok(()), |had| write("ca.earlier", &had))?;
            CA_FILES.iter().zip(shared.split('\u{c}')).try_for_each(|(name, text)| write(name, text))?;
        }
        Ok(())
    }
}

/// Its files, with a form feed between them.
pub(super) fn read_ca(state: &std::path::Path) -> Option<String> {
    let files: Option<Vec<_>> =
        CA_FILES.iter().map(|name| std::fs::read_to_string(state.join(name)).ok()).collect();
    Some(files?.join("\u{c}"))
}
