//! A route's path: `/items/{id}/{*rest}`.

use std::str::FromStr;
use std::sync::Arc;

use hostler_core::path::decode;

const MAX_SEGMENTS: usize = 64;
const MAX_LENGTH: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    /// Percent-decoded, so that no other spelling of it can slip past to another route.
    Literal(String),
    Parameter(Arc<str>),
    /// The rest of the path, which may be nothing.
    Wildcard(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Pattern(pub Vec<Segment>);

impl FromStr for Pattern {
    /// The problem and its remedy.
    type Err = (String, &'static str);

    fn from_str(path: &str) -> Result<Self, Self::Err> {
        let written: Vec<&str> = path.split('/').skip(1).collect();
        if written.len() > MAX_SEGMENTS || path.len() > MAX_LENGTH {
            return Err((
                format!("a path may have {MAX_SEGMENTS} segments and {MAX_LENGTH} bytes"),
                "shorten it",
            ));
        }
        let mut pattern = Self(Vec::new());
        for (index, text) in written.iter().enumerate() {
            let segment = segment(text)?;
            match (&segment, index + 1 == written.len()) {
                (Segment::Wildcard(_), false) => {
                    return Err((format!("{text} is not last"), "a wildcard takes the rest of the path"));
                }
                (Segment::Literal(text), false) if text.is_empty() => {
                    return Err(("the path has // in it".into(), "write one slash"));
                }
                _ if segment
                    .name()
                    .is_some_and(|name| pattern.0.iter().any(|seen| seen.name() == Some(name))) =>
                {
                    return Err((
                        format!("the name in {text} is used twice"),
                        "give each parameter its own name",
                    ));
                }
                _ => pattern.0.push(segment),
            }
        }
        Ok(pattern)
    }
}

fn segment(text: &str) -> Result<Segment, (String, &'static str)> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    let inner = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    match (inner, inner.and_then(|inner| inner.strip_prefix('*'))) {
        (_, Some(name)) if is_name(name) => Ok(Segment::Wildcard(name.into())),
        (Some(name), _) if is_name(name) => Ok(Segment::Parameter(name.into())),
        _ if text.contains(['{', '}']) || text.starts_with([':', '*']) => Err((
            format!("{text:?} is neither a parameter nor plain text"),
            "a parameter is a whole segment, {name}, and a wildcard is {*name}; for the character itself, percent-encode it",
        )),
        _ if text.contains(['?', '#']) || matches!(&*decode(text), "." | "..") => Err((
            format!("no request has the segment {text:?}"),
            "routes match the normalised path, without the query",
        )),
        _ => Ok(Segment::Literal(decode(text).into())),
    }
}

impl Segment {
    fn name(&self) -> Option<&Arc<str>> {
        match self {
            Self::Literal(_) => None,
            Self::Parameter(name) | Self::Wildcard(name) => Some(name),
        }
    }
}

impl Pattern {
    pub fn has_wildcard(&self) -> bool {
        matches!(self.0.last(), Some(Segment::Wildcard(_)))
    }

    /// The parameters in a path that this pattern matches.
    pub fn params(&self, path: &str) -> Vec<(Arc<str>, String)> {
        if self.0.iter().all(|segment| segment.name().is_none()) {
            return Vec::new();
        }
        let values = path.get(1..).unwrap_or_default().splitn(self.0.len(), '/').chain([""]);
        self.0
            .iter()
            .zip(values)
            .filter_map(|(segment, value)| Some((segment.name()?.clone(), decode(value).into())))
            .collect()
    }
}
