//! A radix tree over path segments. At each step a literal beats a parameter, which beats a wildcard, with
//! backtracking, so the winner never depends on the order of the routes.
//!
//! matchit does not serve here: it refuses a parameter beside a wildcard, and panics on some patterns.

use std::collections::BTreeMap;

use hostler_core::path::decode;

use super::pattern::{Pattern, Segment};

pub struct Tree<T> {
    literals: BTreeMap<String, Box<Self>>,
    /// After a last slash. It is not among the literals because comparing empty strings is slow in glibc.
    empty: Option<Box<Self>>,
    parameter: Option<Box<Self>>,
    wildcard: Option<T>,
    here: Option<T>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { literals: BTreeMap::new(), empty: None, parameter: None, wildcard: None, here: None }
    }
}

impl<T> Tree<T> {
    /// Patterns that differ only in their parameters' names share an entry.
    pub fn entry(&mut self, pattern: &Pattern) -> &mut Option<T> {
        let mut node = self;
        for segment in &pattern.0 {
            node = match segment {
                Segment::Literal(text) if text.is_empty() => node.empty.get_or_insert_default(),
                Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
                Segment::Parameter(_) => node.parameter.get_or_insert_default(),
                Segment::Wildcard(_) => return &mut node.wildcard,
            };
        }
        &mut node.here
    }

    pub fn find(&self, path: &str) -> Option<&T> {
        self.descend(Some(path.strip_prefix('/')?))
    }

    fn descend(&self, rest: Option<&str>) -> Option<&T> {
        let Some(rest) = rest else { return self.here.as_ref().or(self.wildcard.as_ref()) };
        let (segment, rest) = rest
            .bytes()
            .position(|byte| byte == b'/')
            .map_or((rest, None), |at| (&rest[..at], Some(&rest[at + 1..])));
        let literal = match segment {
            "" => self.empty.as_deref(),
            _ if self.literals.is_empty() => None,
            _ => self.literals.get(&*decode(segment)).map(Box::as_ref),
        };
        literal
            .and_then(|node| node.descend(rest))
            .or_else(|| self.parameter.as_ref().filter(|_| !segment.is_empty())?.descend(rest))
            .or(self.wildcard.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How well a pattern fits, segment by segment, the plain and slow way. Lower is better.
    fn rank(pattern: &Pattern, path: &str) -> Option<Vec<u8>> {
        let mut segments = path[1..].split('/');
        let mut rank = Vec::new();
        for wanted in &pattern.0 {
            match (wanted, segments.next()) {
                (Segment::Wildcard(_), _) => return Some([rank, vec![2]].concat()),
                (Segment::Literal(text), Some(segment)) if text == segment => rank.push(0),
                (Segment::Parameter(_), Some(segment)) if !segment.is_empty() => rank.push(1),
                _ => return None,
            }
        }
        segments.next().is_none().then_some(rank)
    }

    #[test]
    fn the_most_literal_pattern_wins_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut matches = 0;
        for _ in 0..2000 {
            let mut path = |words: &[&str]| -> String {
                (0..rng.usize(1..4))
                    .map(|at| format!("/{}", rng.choice(words).unwrap().replace('N', &at.to_string())))
                    .collect()
            };
            let patterns: Vec<Pattern> =
                (0..8).filter_map(|_| path(&["a", "b", "", "{pN}", "{*wN}"]).parse().ok()).collect();
            let request = path(&["a", "b", "c", ""]);
            let mut tree = Tree::default();
            for pattern in &patterns {
                *tree.entry(pattern) = Some(pattern.clone());
            }
            let best = patterns.iter().filter_map(|pattern| rank(pattern, &request)).min();
            assert_eq!(
                tree.find(&request).map(|found| rank(found, &request).unwrap()),
                best,
                "{request} in {patterns:?}"
            );
            matches += usize::from(best.is_some());
        }
        assert!(matches > 500);
    }
}
