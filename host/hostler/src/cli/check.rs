//! `hostler check`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use hostler::manifest::Component;
use hostler::{Config, Folder, Host, Natives};
use hostler_sandbox::Shape;

pub async fn run(app: &Path) -> Result<()> {
    let mut config = Config::default();
    config.compile.program = Some(hostler::act_as_compiler()?);
    let version = Host::with_cache(config, Natives::default(), None).await?.load(app).await?;
    let manifest = &version.manifest;
    say!("{} is valid\n\ncomponents", manifest.name);
    let folder = Folder::open(app)?;
    for ((name, component), shape) in manifest.components.iter().zip(version.shapes.values()) {
        let reuse = shape.reuse(component.options.reuse).map(|reuse| format!("{reuse:?}").to_lowercase());
        let size = ByteSize(component.read(&folder)?.len() as u64);
        say!("  {name}  {}  {}  {size}", shape.contract, reuse.unwrap_or_default());
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for (package, rest) in shape.imports.iter().filter_map(|import| import.split_once('/')) {
            packages.entry(package).or_default().extend(rest.split('@').next());
        }
        packages
            .iter()
            .for_each(|(package, interfaces)| say!("    imports {package}: {}", interfaces.join(", ")));
        denials(shape, component).for_each(|denial| say!("    denied  {denial}"));
    }
    say!("\nroutes");
    table(manifest.routes.iter().map(|route| {
        let methods: Vec<&str> = route.methods.iter().map(http::Method::as_str).collect();
        let steps = manifest.layers.iter().chain(&route.layers).map(|layer| &**layer).chain([&route.target]);
        let chain = steps.map(ToString::to_string).collect::<Vec<_>>().join(" → ");
        [if methods.is_empty() { "*".into() } else { methods.join(",") }, route.path.to_string(), chain]
    }));
    Ok(())
}

pub fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) {
    let rows: Vec<_> = rows.collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        say!("{}", line.trim_end());
    }
}

/// What it imports and would not get.
fn denials(shape: &Shape, component: &Component) -> impl Iterator<Item = &'static str> {
    let imports = |prefixes: &[&str]| {
        shape.imports.iter().any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    };
    let calls = imports(&["hostler:http/outbound", "wasi:http/outgoing-handler", "wasi:http/client"]);
    [
        (imports(&["wasi:filesystem/"]), "files: it has no folder"),
        (imports(&["wasi:sockets/"]), "sockets: it can neither listen nor connect"),
        (calls && !component.may_call_out(), "outbound requests: it has no `outbound` list"),
        (shape.needs_concurrency(), "as a tenant's, all of it: WASI 0.3 needs the operator's grant"),
    ]
    .into_iter()
    .filter_map(|(applies, denial)| applies.then_some(denial))
}
