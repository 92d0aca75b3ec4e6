//! Content codings, and which of them a client takes (RFC 9110 §12.5.3).

use hostler_core::fields;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Coding {
    Zstd,
    #[serde(alias = "brotli")]
    Br,
    Gzip,
    Deflate,
}

impl Coding {
    pub fn name(self) -> &'static str {
        ["zstd", "br", "gzip", "deflate"][self as usize]
    }

    pub fn field(self) -> HeaderValue {
        HeaderValue::from_static(self.name())
    }

    /// The one that the client weighs highest, and of equals the first that is offered.
    pub fn choose(request: &HeaderMap, offered: impl IntoIterator<Item = Self>) -> Option<Self> {
        let weight = |name: &str| {
            let mut members = fields::members(request, &ACCEPT_ENCODING)
                .map(|member| member.split_once(';').unwrap_or((member, "q=1")));
            let (_, weight) = members.find(|(coding, _)| coding.trim().eq_ignore_ascii_case(name))?;
            Some(
                weight
                    .split_once('=')
                    .and_then(|(_, number)| number.trim().parse::<f32>().ok())
                    .unwrap_or(0.0),
            )
        };
        let mut best = (None, weight("identity").unwrap_or(0.0).next_down().max(0.0));
        for coding in offered {
            let weight = weight(coding.name()).or_else(|| weight("*")).unwrap_or(0.0);
            if weight > best.1 {
                best = (Some(coding), weight);
            }
        }
        best.0
    }
}

#[cfg(test)]
mod tests {
    use super::Coding::{self, *};

    #[test]
    fn weights_decide_and_then_the_offer() {
        for (field, chosen) in [
            ("gzip, br", Some(Br)),
            ("GZIP ; q=0.9, br;q=0.5", Some(Gzip)),
            ("*", Some(Br)),
            ("*, br;q=0", Some(Gzip)),
            ("gzip;q=0.5, identity", None),
            ("gzip, identity", Some(Gzip)),
            ("gzip;q=0, br;q=nan, zstd", None),
            ("", None),
        ] {
            let headers = [(super::ACCEPT_ENCODING, field.parse().unwrap())].into_iter().collect();
            assert_eq!(Coding::choose(&headers, [Br, Gzip]), chosen, "{field}");
        }
    }
}
