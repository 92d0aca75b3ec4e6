//! `include_dir!` does not notice a file that is added or removed.

fn main() {
    println!("cargo::rerun-if-changed=sdks");
}
