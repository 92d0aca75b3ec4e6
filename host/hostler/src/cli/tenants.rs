//! `hostler tenants`.

use std::collections::BTreeMap;

use anyhow::Result;
use bytesize::ByteSize;
use hostler::{Portion, TenantReport};
use http::Method;
use toml::Value;

use super::check::table;
use super::manage::Server;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tenants, with what each uses of its budgets. This is the default
    List {
        #[arg(long)]
        json: bool,
    },
    /// Make a tenant, or change its terms. docs/tenants.md lists them
    #[command(visible_alias = "create")]
    Set {
        name: String,
        /// Such as memory=8GiB, wasi3=true or hosts=a.example,b.example. KEY= goes back to what all tenants have
        #[arg(value_name = "KEY=VALUE", value_parser = term)]
        terms: Vec<(String, Option<Value>)>,
    },
    /// Delete a tenant with all its apps, data and tokens
    Remove { name: String },
}

/// A value is TOML, or else text, which for a list has commas between its items.
fn term(text: &str) -> Result<(String, Option<Value>), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as memory=8GiB")?;
    let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
    let plain = |_| match &*key {
        "hosts" | "natives" | "networks" => Vec::from_iter(value.split(',').map(str::trim)).into(),
        _ => value.into(),
    };
    let value = (!value.is_empty()).then(|| value.parse().unwrap_or_else(plain));
    Ok((key, value))
}

pub async fn run(command: Option<Command>, server: &Server) -> Result<()> {
    match command.unwrap_or(Command::List { json: false }) {
        Command::List { json } => {
            let reports: Vec<TenantReport> = server.call(Method::GET, &["tenants"]).await?;
            if json { say!("{}", serde_json::to_string_pretty(&reports)?) } else { show(&reports) }
        }
        Command::Set { name, terms } => {
            show(&[server
                .client()?
                .call(Method::PATCH, &["tenants", &name], "", &BTreeMap::from_iter(terms))
                .await?]);
        }
        Command::Remove { name } => {
            server.call::<()>(Method::DELETE, &["tenants", &name]).await?;
            say!("removed {name}");
        }
    }
    Ok(())
}

fn show(reports: &[TenantReport]) {
    // The operator's own tenant has budgets that are too large to mean anything.
    let of = |Portion { used, budget }: &Portion, most: u64, text: fn(u64) -> String| match *budget < most {
        true => format!("{} of {}", text(*used), text(*budget)),
        false => text(*used),
    };
    let count = |portion| of(portion, u32::MAX.into(), |count| count.to_string());
    let bytes = |portion| of(portion, bytesize::PIB, |bytes| ByteSize(bytes).to_string());
    let rows = reports.iter().map(|it| {
        let terms = Vec::from_iter(it.terms.iter().map(|(key, value)| format!("{key}={value}"))).join(" ");
        [
            it.name.clone(),
            count(&it.apps),
            bytes(&it.memory),
            count(&it.requests),
            count(&it.connections),
            bytes(&it.storage),
            bytes(&it.data),
            terms,
        ]
    });
    let heads = ["NAME", "APPS", "MEMORY", "REQUESTS", "CONNECTIONS", "STORAGE", "DATA", "TERMS"];
    table([heads.map(String::from)].into_iter().chain(rows));
}
