//! `hostler wrap`: a component from a WASI preview 1 module, for toolchains that make only those.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as PREVIEW1, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding};
use wit_parser::Resolve;

/// The interfaces that a module's imports and exports name, as the lines of a world.
fn world(module: &[u8]) -> wasmparser::Result<String> {
    let mut lines = BTreeSet::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    lines.insert(("import", import?.module));
                }
            }
            Payload::ExportSection(section) => {
                for export in section {
                    lines.extend(
                        export?
                            .name
                            .trim_start_matches("cabi_post_")
                            .split_once('#')
                            .map(|(name, _)| ("export", name)),
                    );
                }
            }
            _ => {}
        }
    }
    let is_interface = |name: &str| name.contains(':') && !name.starts_with('[');
    Ok(lines
        .iter()
        .filter(|(_, name)| is_interface(name))
        .map(|(verb, name)| format!("{verb} {name};\n"))
        .collect())
}

pub fn run(module: &Path, wit: &Path, output: &Path) -> Result<()> {
    let mut bytes = std::fs::read(module).with_context(|| format!("cannot read {}", module.display()))?;
    let world = world(&bytes).with_context(|| format!("{} is not a WebAssembly module", module.display()))?;
    let mut resolve = Resolve::default();
    resolve.push_path(wit).with_context(|| format!("cannot read the WIT in {}", wit.display()))?;
    let package =
        resolve.push_str("module.wit", &format!("package hostler:wrapped;\nworld module {{\n{world}}}"));
    let world = resolve
        .select_world(&[package.context("the module names an interface that the WIT lacks")?], None)?;
    wit_component::embed_component_metadata(&mut bytes, &resolve, world, StringEncoding::UTF8)?;
    let component =
        ComponentEncoder::default().validate(true).module(&bytes)?.adapter(PREVIEW1, ADAPTER)?.encode()?;
    std::fs::write(output, component).with_context(|| format!("cannot write {}", output.display()))
}
