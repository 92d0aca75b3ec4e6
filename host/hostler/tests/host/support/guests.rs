//! Builds the components in `tests/guests`, once for each run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn wasm(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let script = "examples/wasm-target.sh && cargo build --quiet --release --locked --target wasm32-wasip2 \
                      --manifest-path host/hostler/tests/guests/Cargo.toml --target-dir target/guests";
        assert!(Command::new("sh").args(["-c", script]).current_dir(root()).status().unwrap().success());
    });
    root().join(format!("target/guests/wasm32-wasip2/release/{name}.wasm"))
}

/// Replaces each `'@name'` with the path of that guest.
pub fn resolve(text: &str) -> String {
    let mut pieces = text.split("'@");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        let (name, rest) = piece.split_once('\'').unwrap();
        format!("{text}'{}'{rest}", wasm(name).display())
    })
}
