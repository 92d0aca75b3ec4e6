//! `hostler check`.

use std::path::Path;

use anyhow::Result;
use hostler::{Config, Host, Natives};

pub async fn run(app: &Path) -> Result<()> {
    let mut config = Config::default();
    config.compile.program = Some(hostler::act_as_compiler()?);
    let version = Host::with_cache(config, Natives::default(), None).await?.load(app).await?;
    let manifest = &version.manifest;
    say!("{} is valid\n\ncomponents", manifest.name);
    table(manifest.components.iter().zip(version.shapes.values()).map(|((name, component), shape)| {
        let reuse = shape.reuse(component.options.reuse).map(|reuse| format!("{reuse:?}").to_lowercase());
        [name.clone(), shape.contract.to_string(), reuse.unwrap_or_default()]
    }));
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
