//! The words of a manifest that end up in URLs. Letter case never matters in them, except in paths.

use std::sync::Arc;

use hostler_core::path;
use http::Method;

use super::schema::Word;
use crate::Problem;
use crate::problem::Text;

const LABEL: &str =
    "it becomes part of a host name, so use up to 63 letters, digits, underscores and inner hyphens";

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
        && text.trim_matches('-') == text
}

fn refuse(text: &Arc<Text>, word: &Word, what: &str, remedy: &str) -> Problem {
    text.at(word.span()).problem(format!("{:?} is not {what}", word.get_ref())).remedy(remedy)
}

/// The name of an app or a tenant.
pub fn label(text: &Arc<Text>, word: &Word) -> Result<String, Problem> {
    is_label(word.get_ref())
        .then(|| word.get_ref().to_ascii_lowercase())
        .ok_or_else(|| refuse(text, word, "a valid name", LABEL))
}

/// The same, from a command or a request.
pub fn given(name: &str) -> Result<String, Problem> {
    let refusal = || Problem::new(format!("{name:?} is not a valid name")).remedy(LABEL);
    is_label(name).then(|| name.to_ascii_lowercase()).ok_or_else(refusal)
}

/// The name that tenants' apps answer under.
pub fn domain(name: &str) -> Option<String> {
    name.split('.').all(is_label).then(|| name.to_ascii_lowercase())
}

pub fn host(text: &Arc<Text>, word: &Word) -> Result<String, Problem> {
    let host = word.get_ref().trim_end_matches('.').to_ascii_lowercase();
    let is_ipv6 = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok());
    let is_name = host.len() <= 253 && host.strip_prefix("*.").unwrap_or(&host).split('.').all(is_label);
    let remedy = r#"write "shop.example" or "*.shop.example", with no scheme, port or path, and other scripts in xn-- form"#;
    (is_name || is_ipv6).then_some(host).ok_or_else(|| refuse(text, word, "a host name", remedy))
}

pub fn mount(text: &Arc<Text>, word: &Word) -> Result<String, Problem> {
    let remedy = r#"write a plain path such as "/shop", of letters, digits, "-", "_", "." and "~""#;
    let is_plain =
        word.get_ref().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte));
    let normal = path::normalise(word.get_ref()).ok().filter(|normal| is_plain && normal == word.get_ref());
    normal
        .map(|normal| normal.trim_end_matches('/').into())
        .ok_or_else(|| refuse(text, word, "a mount point", remedy))
}

/// A folder, or a file, below the manifest's own.
pub fn folder(text: &Arc<Text>, word: &Word) -> Result<String, Problem> {
    let parts: Vec<&str> =
        word.get_ref().split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    let is_inside = !parts.is_empty()
        && !word.get_ref().starts_with('/')
        && !parts.iter().copied().any(crate::files::is_hidden);
    let remedy = r#"name one that is below this file's and not hidden, such as "public""#;
    is_inside.then(|| parts.join("/")).ok_or_else(|| refuse(text, word, "a folder of the app", remedy))
}

pub fn method(text: &Arc<Text>, word: &Word) -> Result<Method, Problem> {
    let remedy = r#"list each method on its own, as in ["GET", "PUT"], or leave `methods` out to take any"#;
    let method = word.get_ref().to_ascii_uppercase();
    method
        .parse()
        .ok()
        .filter(|_| method != "*" && method != "ANY")
        .ok_or_else(|| refuse(text, word, "a method", remedy))
}
