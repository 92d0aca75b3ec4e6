//! One entry of an `outbound` list.

use std::str::FromStr;

use crate::Origin;

/// `https://api.example`, `https://*.example` for every name below that, or `https://*`; `:*` is any port.
#[derive(Clone, Debug)]
pub struct Rule {
    origin: Origin,
    is_any_port: bool,
}

impl FromStr for Rule {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let text = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
        let rest = text.strip_suffix(":*");
        let uri: http::Uri = rest.unwrap_or(&text).parse().map_err(drop)?;
        let origin = Origin::of(&uri).map_err(drop)?;
        let is_bare = uri.path_and_query().is_none_or(|target| target == "/")
            && !(rest.is_some() && uri.port().is_some());
        let is_plain =
            origin.host == "*" || !origin.host.strip_prefix("*.").unwrap_or(&origin.host).contains('*');
        (is_bare && is_plain).then_some(Self { origin, is_any_port: rest.is_some() }).ok_or(())
    }
}

impl Rule {
    /// A wildcard never stands for a host that is plainly private, which has to be listed as itself.
    pub fn allows(&self, wanted: &Origin) -> bool {
        let Origin { is_secure, host, port } = &self.origin;
        let fits = |suffix: &str| {
            wanted.host.ends_with(suffix)
                && (suffix.is_empty() || wanted.stated().is_empty())
                && !wanted.is_plainly_private()
        };
        *is_secure == wanted.is_secure
            && (self.is_any_port || *port == wanted.port)
            && host.strip_prefix('*').map_or(*host == wanted.host, fits)
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_what_it_names_and_nothing_like_it() {
        let allows = |rule: &str, url: &str| {
            Origin::of(&url.parse().unwrap())
                .is_ok_and(|origin| rule.parse::<Rule>().unwrap().allows(&origin))
        };
        for (rule, allowed, denied) in [
            (
                "HTTPS://Api.example/",
                "https://API.example.:443/x",
                "http://api.example https://api.example:444 https://api.example.evil.example",
            ),
            (
                "https://api.example",
                "https://api.example",
                "https://api.example@evil.example https://evil.example@api.example https://api.example:99999",
            ),
            ("https://*.example", "https://a.b.example", "https://example https://badexample"),
            (
                "http://*:*",
                "http://a.example:81",
                "http://127.0.0.1 http://[::1] http://a.localhost http://169.254.169.254 https://a.example",
            ),
            ("http://*.8", "http://a.8", "http://8.8.8.8"),
            ("http://[::1]:*", "http://[::1]:9", "http://[::2]:9"),
        ] {
            assert!(allows(rule, allowed) && !denied.split(' ').any(|url| allows(rule, url)), "{rule}");
        }
        for wrong in [
            "api.example",
            "https://a.example/path",
            "https://a*.example",
            "ftp://a.example",
            "https://u@a.example",
            "http://a:1:*",
            "",
        ] {
            assert!(wrong.parse::<Rule>().is_err(), "{wrong}");
        }
    }
}
