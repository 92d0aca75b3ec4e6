//! Where an app's requests may go: its upstreams, and each component's `outbound` list.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_client::{BalanceOptions, Endpoint, Options, Rule, Version};
use http::{HeaderName, HeaderValue};
use toml::Value;

use super::{Layer, names, parts, schema};
use crate::problem::{Place, Text};
use crate::{Files, Problem, builtin};

const MAX_UPSTREAMS: usize = 256;
const MAX_HEADERS: usize = 100;
const MAX_CA: bytesize::ByteSize = bytesize::ByteSize::kib(256);
/// Of one upstream, and in one `outbound` list.
const MAX_ENTRIES: usize = 1000;

pub enum Destination {
    Upstream(String),
    Url(Rule),
}

#[derive(Clone)]
pub enum Field {
    Text(HeaderValue),
    /// The secret's value, after this prefix.
    Secret {
        name: String,
        prefix: String,
    },
}

pub struct Upstream {
    pub endpoints: Vec<(Endpoint, Place)>,
    pub layers: Vec<Arc<Layer>>,
    pub options: Options,
    pub balance: BalanceOptions,
    pub headers: Vec<(HeaderName, Field)>,
    pub ca: Option<(String, Place)>,
}

impl Upstream {
    /// The certificates of its `ca`, if it has one.
    pub fn roots(
        &self,
        files: &dyn Files,
    ) -> Result<Vec<rustls::pki_types::CertificateDer<'static>>, Problem> {
        let Some((path, place)) = &self.ca else { return Ok(Vec::new()) };
        let refuse = |why: String| {
            place
                .problem(format!("cannot read {}: {why}", files.name(path)))
                .remedy("name a PEM file, relative to this one")
        };
        let pem = files.read(path, MAX_CA).map_err(|error| refuse(error.to_string()))?;
        let roots = rustls::pki_types::pem::PemObject::pem_slice_iter(
            pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&pem),
        )
        .collect::<Result<Vec<_>, _>>();
        Some(roots.map_err(|error| refuse(error.to_string()))?)
            .filter(|roots| !roots.is_empty())
            .ok_or_else(|| refuse("it has no certificate".into()))
    }
}

fn check_count(text: &Arc<Text>, words: &[schema::Word]) -> Result<(), Problem> {
    words.get(MAX_ENTRIES).map_or(Ok(()), |extra| {
        Err(text.at(extra.span()).problem(format!("this list may have {MAX_ENTRIES} entries")))
    })
}

pub fn destinations(
    text: &Arc<Text>,
    written: &[schema::Word],
) -> Result<Vec<(Destination, Place)>, Problem> {
    check_count(text, written)?;
    let destination = |word: &schema::Word| {
        let place = text.at(word.span());
        match (word.get_ref().parse(), names::label(text, word)) {
            (Ok(rule), _) => Ok((Destination::Url(rule), place)),
            (_, Ok(name)) => Ok((Destination::Upstream(name), place)),
            _ => Err(place.problem(format!("{:?} is neither an origin nor an upstream's name", word.get_ref())).remedy(
                r#"write "https://api.example", "https://*.example" or "https://*", with no path; ":*" is any port"#,
            )),
        }
    };
    written.iter().map(destination).collect()
}

pub fn upstreams(
    text: &Arc<Text>,
    written: BTreeMap<schema::Word, schema::Upstream>,
) -> Result<BTreeMap<String, Upstream>, Problem> {
    let mut all = BTreeMap::new();
    for (name, upstream) in written {
        if all.insert(names::label(text, &name)?, self::upstream(text, upstream)?).is_some()
            || all.len() > MAX_UPSTREAMS
        {
            return Err(text.at(name.span()).problem(format!(
                "an app may have {MAX_UPSTREAMS} upstreams, whose names differ in more than case"
            )));
        }
    }
    Ok(all)
}

fn upstream(text: &Arc<Text>, written: schema::Upstream) -> Result<Upstream, Problem> {
    let remedy = r#"write a base URL such as "https://api.example" or "http://10.0.0.1:9000/v1""#;
    check_count(text, written.endpoints.get_ref())?;
    if written.endpoints.get_ref().is_empty() {
        return Err(text
            .at(written.endpoints.span())
            .problem("this upstream has no endpoints")
            .remedy(remedy));
    }
    let endpoint = |word: &schema::Word| match (word.get_ref().parse::<Endpoint>(), text.at(word.span())) {
        (Ok(endpoint), place) if written.protocol == Version::Http3 && !endpoint.origin.is_secure => {
            Err(place.problem("HTTP/3 needs an https URL"))
        }
        (Ok(endpoint), place) => Ok((endpoint, place)),
        (Err(failure), place) => Err(place.problem(failure.detail).remedy(remedy)),
    };
    let header = |(name, value): (&String, &toml::Spanned<Value>)| {
        let field = match value.get_ref() {
            Value::String(text) => text.parse().ok().map(Field::Text),
            Value::Table(table) if table.keys().all(|key| key == "secret" || key == "prefix") => {
                let text = |key| table.get(key).and_then(Value::as_str).map(String::from);
                text("secret").map(|name| Field::Secret { name, prefix: text("prefix").unwrap_or_default() })
            }
            _ => None,
        };
        name.parse().ok().filter(|name| !hostler_core::fields::is_private(name)).zip(field).ok_or_else(|| {
            let problem = text
                .at(value.span())
                .problem(format!("{name:?} is not a field that can be set, or this is not a value for one"));
            problem.remedy(r#"write one line of text, or { secret = "NAME", prefix = "Bearer " }"#)
        })
    };
    if let Some(extra) = written.headers.values().nth(MAX_HEADERS) {
        return Err(text.at(extra.span()).problem(format!("an upstream may have {MAX_HEADERS} headers")));
    }
    let mut options = Options::default();
    options.protocol = written.protocol;
    options.connect_timeout = written.connect_timeout.unwrap_or(options.connect_timeout);
    options.read_timeout = written.read_timeout.unwrap_or(options.read_timeout);
    Ok(Upstream {
        endpoints: written.endpoints.get_ref().iter().map(endpoint).collect::<Result<_, _>>()?,
        headers: written.headers.iter().map(header).collect::<Result<_, _>>()?,
        layers: parts::layers_among(text, written.layers, builtin::OUTBOUND_LAYERS)?,
        options,
        balance: BalanceOptions {
            balance: written.balance,
            eject: written.eject.unwrap_or(BalanceOptions::default().eject),
        },
        ca: written.ca.map(|path| (parts::join("", path.get_ref()), text.at(path.span()))),
    })
}
