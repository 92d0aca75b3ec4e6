//! The web origins that a manifest lists.

use serde::Deserialize;

/// Every request may be compared with each.
const MAX_ORIGINS: usize = 1000;

/// Each is `*`, or like `https://shop.example`, `https://*.shop.example` or `http://localhost:*`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Written")]
pub struct Origins {
    is_any: bool,
    /// What comes before the star, and after it if there is one.
    patterns: Vec<(String, Option<String>)>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write an origin, or a list of origins")]
enum Written {
    One(String),
    Many(Vec<String>),
}

/// As browsers send it: in lower case, and without the usual port.
fn normalise(origin: &str) -> String {
    let text = origin.strip_suffix('/').unwrap_or(origin).to_ascii_lowercase();
    text.strip_suffix(if text.starts_with("https:") { ":443" } else { ":80" }).unwrap_or(&text).into()
}

impl TryFrom<Written> for Origins {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let listed = match written {
            Written::One(origin) => vec![origin],
            Written::Many(origins) if origins.len() <= MAX_ORIGINS => origins,
            Written::Many(_) => return Err(format!("a list may have {MAX_ORIGINS} origins")),
        };
        let pattern = |word: &String| {
            let text = normalise(word);
            let is_plain = |host: &str| {
                !host.is_empty() && host.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.:[]".contains(&c))
            };
            let host = text
                .split_once("://")
                .map(|(_, host)| host.strip_prefix("*.").or(host.strip_suffix(":*")).unwrap_or(host));
            host.filter(|host| is_plain(host)).ok_or_else(|| {
                format!(r#"{word:?} is not an origin: write "https://shop.example", "https://*.shop.example", "http://localhost:*" or "*""#)
            })?;
            Ok(text
                .split_once('*')
                .map_or((text.clone(), None), |(before, after)| (before.into(), Some(after.into()))))
        };
        let patterns =
            listed.iter().filter(|word| *word != "*").map(pattern).collect::<Result<_, String>>()?;
        Ok(Self { is_any: listed.iter().any(|word| word == "*"), patterns })
    }
}

impl Origins {
    pub fn is_any(&self) -> bool {
        self.is_any
    }

    pub fn lists(&self, origin: &[u8]) -> bool {
        let fits = |(before, after): &(String, Option<String>)| match (
            origin.strip_prefix(before.as_bytes()),
            after,
        ) {
            (None, _) => false,
            (Some(rest), None) => rest.is_empty(),
            (Some(rest), Some(after)) => rest.strip_suffix(after.as_bytes()).is_some_and(|star| {
                let is_label = |c: &u8| c.is_ascii_alphabetic() || b"-_.".contains(c);
                !star.is_empty()
                    && star.iter().all(|c| c.is_ascii_digit() || (!after.is_empty() && is_label(c)))
            }),
        };
        self.is_any || self.patterns.iter().any(fits)
    }

    /// Whether a page from `origin` may connect to `authority`. A proxy may have ended TLS, so a plain connection
    /// takes its own host's pages of either scheme.
    pub fn allow(&self, origin: &str, authority: &str, is_secure: bool) -> bool {
        let page = normalise(origin);
        let is_own = |scheme| page == normalise(&format!("{scheme}://{authority}"));
        is_own("https") || (!is_secure && is_own("http")) || self.lists(page.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(listed: &[&str]) -> Result<Origins, String> {
        Written::Many(listed.iter().map(|&origin| origin.into()).collect()).try_into()
    }

    #[test]
    fn a_pattern_matches_only_below_its_name() {
        let origins =
            of(&["HTTPS://*.Shop.example/", "http://localhost:*", "https://a.example:443"]).unwrap();
        for good in [
            "https://a.shop.example",
            "https://a.b.shop.example",
            "http://localhost:3000",
            "https://a.example",
        ] {
            assert!(origins.lists(good.as_bytes()), "{good}");
            for more in [".evil.example", "x", "/", "@evil.example", ":1:"] {
                assert!(!origins.lists(format!("{good}{more}").as_bytes()), "{good}{more}");
            }
        }
        for bad in [
            "https://shop.example",
            "https://evilshop.example",
            "http://a.shop.example",
            "https://e/.shop.example",
            "null",
        ] {
            assert!(!origins.lists(bad.as_bytes()), "{bad}");
        }
        for wrong in ["shop.example", "https://*shop.example", "https://a.example/x", "https://*", "null"] {
            assert!(of(&[wrong]).is_err(), "{wrong}");
        }
    }

    #[test]
    fn only_the_same_origin_and_those_listed_may_connect() {
        let listed = of(&["HTTPS://Friend.example:443/"]).unwrap();
        for (origin, authority, is_secure, passes) in [
            ("https://a.example", "A.example:443", true, true),
            ("https://a.example", "a.example", false, true),
            ("http://[::1]:8080", "[::1]:8080", false, true),
            ("https://friend.example", "a.example", true, true),
            ("http://a.example", "a.example", true, false),
            ("http://friend.example", "a.example", false, false),
            ("https://a.example:8443", "a.example", true, false),
            ("https://a.example.evil.example", "a.example", true, false),
            ("null", "null", true, false),
        ] {
            assert_eq!(listed.allow(origin, authority, is_secure), passes, "{origin} to {authority}");
        }
    }
}
