pub mod client;
pub mod guests;
pub mod raw;
mod server;
mod upstream;

use std::time::{Duration, Instant};

pub use self::client::{Client, Protocol};
pub use self::server::{Host, Scratch, hostler};
pub use self::upstream::Upstream;

/// One guest for each contract, with the same routes.
pub const CONTRACTS: [&str; 3] = ["probe", "wasi2", "wasi3"];

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(20), "this never came true: {what}");
        tokio::time::sleep(ms(20)).await;
    }
}

/// An app with one component, `main`, which gets every route and has `options`.
pub fn app(name: &str, guest: &str, options: &str) -> String {
    format!(
        "name = '{name}'\nroutes = [{{ path = '/{{*rest}}', handler = 'main' }}]\n[components.main]\nwasm = '@{guest}'\n{options}"
    )
}

/// The probe behind these layers.
pub async fn layered(layers: &str) -> Host {
    Host::with(&format!("layers = [{layers}]\n{}", app("main", "probe", ""))).await
}

/// What the guests' `/bytes/N` answers.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut pattern = (0..251).collect::<Vec<u8>>().repeat(length / 251 + 1);
    pattern.truncate(length);
    pattern
}
