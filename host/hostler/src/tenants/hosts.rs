//! How host names and wildcards relate. A wildcard stands for exactly one label.

/// Whether every name that `host` matches is one that `grant` matches.
pub fn covers(grant: &str, host: &str) -> bool {
    grant == host || grant.strip_prefix("*.").is_some_and(|suffix| parent(host) == Some(suffix))
}

pub fn overlap(a: &str, b: &str) -> bool {
    covers(a, b) || covers(b, a)
}

/// The tenant, present or future, among whose own names `APP.TENANT.DOMAIN` this one is.
pub fn tenant_under<'a>(domain: &str, host: &'a str) -> Option<&'a str> {
    parent(host)?.split_once('.').filter(|(_, rest)| *rest == domain).map(|(tenant, _)| tenant)
}

fn parent(host: &str) -> Option<&str> {
    host.split_once('.').map(|(_, parent)| parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_agree_with_the_names_that_each_pattern_matches() {
        let labels = ["a", "b", "ab"];
        let mut names = Vec::from(labels.map(String::from));
        for at in 0..12 {
            names.extend(labels.map(|label| format!("{label}.{}", names[at])));
        }
        let patterns: Vec<_> =
            names.iter().cloned().chain(names[..12].iter().map(|name| format!("*.{name}"))).collect();
        let matched = |pattern: &str| -> Vec<&String> {
            let fits = |name: &&String| {
                name.split('.').count() == pattern.split('.').count()
                    && name
                        .split('.')
                        .zip(pattern.split('.'))
                        .all(|(label, wanted)| wanted == "*" || label == wanted)
            };
            names.iter().filter(fits).collect()
        };
        for (a, b) in patterns.iter().flat_map(|a| patterns.iter().map(move |b| (a, b))) {
            let (of_a, of_b) = (matched(a), matched(b));
            assert_eq!(covers(a, b), of_b.iter().all(|name| of_a.contains(name)), "{a} {b}");
            assert_eq!(overlap(a, b), of_b.iter().any(|name| of_a.contains(name)), "{a} {b}");
            assert_eq!(tenant_under("b", a) == Some("ab"), overlap(a, "*.ab.b"), "{a}");
        }
    }
}
