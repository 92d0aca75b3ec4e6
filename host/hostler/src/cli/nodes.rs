//! What the commands show of a fleet's nodes.

use anyhow::Result;
use hostler::{Node, Problem, Reach};

use super::check::table;

const BUILDING: &str = "not yet";

pub fn list(nodes: &[Node]) {
    if nodes.is_empty() {
        return say!("this is a single node; `serve --database` makes a fleet");
    }
    let row = |node: &Node| {
        [node.name.clone(), node.version.clone(), node.settings.clone(), node.behind.len().to_string()]
    };
    table(
        [["NODE", "VERSION", "SETTINGS", "BEHIND"].map(String::from)]
            .into_iter()
            .chain(nodes.iter().map(row)),
    );
    for node in nodes {
        node.behind
            .iter()
            .for_each(|(app, why)| say!("{}: {app}: {}", node.name, why.as_deref().unwrap_or(BUILDING)));
    }
}

/// Fails unless all of them have it.
pub fn show_reach(nodes: &[Reach]) -> Result<()> {
    for Reach { node, is_serving, error } in nodes {
        say!("{node}: {}", error.as_deref().unwrap_or(if *is_serving { "serving" } else { BUILDING }));
    }
    match nodes.iter().filter(|node| !node.is_serving).count() {
        0 => Ok(()),
        behind => Err(Problem::new(format!(
            "the change is stored, and {behind} of {} nodes do not serve it yet",
            nodes.len()
        ))
        .remedy("they go on trying; `hostler nodes` shows how far they are")
        .into()),
    }
}
