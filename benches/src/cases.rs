//! The cases that the suites make, and choosing among them by name.

use std::fmt;

use anyhow::{Result, ensure};

use crate::servers::Server::{self, Hostler};
use crate::suites::{SUITES, Suite};
use crate::trials::Trial;
use crate::workload::{Protocol, Workload};

pub struct Case {
    suite: &'static Suite,
    pub protocol: Protocol,
    pub workload: Workload,
}

impl Case {
    /// Hostler first, then each peer that can serve this case.
    pub fn servers(&self) -> impl Iterator<Item = Server> {
        let peers = self.suite.peers.iter().map(|(peer, _)| *peer);
        std::iter::once(Hostler(self.suite.app))
            .chain(peers.filter(|peer| peer.serves(self.protocol, self.workload)))
    }

    pub fn target(&self, server: Server) -> Option<f64> {
        self.suite.peers.iter().find(|(peer, _)| *peer == server)?.1
    }

    /// Whether only the lowest of the peers' bars counts. Twice `ws` may be more than the kernel lets any server do.
    pub fn takes_lowest_bar(&self) -> bool {
        self.workload.is_socket()
    }

    fn words(&self) -> [String; 3] {
        [self.suite.name.into(), self.protocol.name().into(), self.workload.name()]
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.words().into_iter().filter(|word| !word.is_empty()).collect();
        f.write_str(&words.join(" "))
    }
}

pub struct Selection {
    pub cases: Vec<Case>,
    pub trials: Vec<Trial>,
}

impl Selection {
    pub fn names(&self) -> Vec<String> {
        self.cases.iter().map(Case::to_string).chain(self.trials.iter().map(Trial::to_string)).collect()
    }
}

/// Filters of one kind (suites, protocols or workloads) are alternatives; each kind narrows the others.
pub fn select(filters: &[String]) -> Result<Selection> {
    let (mut cases, mut trials) = (all(), Trial::ALL.to_vec());
    let words = |trial: &Trial| trial.words().map(String::from);
    let names: Vec<_> = cases.iter().map(Case::words).chain(trials.iter().map(words)).collect();
    for filter in filters {
        let known = !filter.is_empty() && names.iter().any(|words| words.contains(filter));
        ensure!(known, "no case has the word {filter:?} in its name; --list shows the names");
    }
    for kind in 0..names[0].len() {
        if names.iter().any(|words| filters.contains(&words[kind])) {
            cases.retain(|case| filters.contains(&case.words()[kind]));
            trials.retain(|trial| filters.contains(&words(trial)[kind]));
        }
    }
    let chosen = cases.len() + trials.len();
    ensure!(chosen > 0, "no case matches {:?}; --list shows the names", filters.join(" "));
    Ok(Selection { cases, trials })
}

fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for suite in SUITES {
        for &protocol in suite.protocols {
            cases.extend(suite.workloads.iter().map(|&workload| Case { suite, protocol, workload }));
        }
    }
    cases
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(filters: &str) -> Result<Vec<String>> {
        let filters: Vec<_> = filters.split(' ').map(String::from).collect();
        Ok(select(&filters)?.names())
    }

    #[test]
    fn filters_of_one_kind_widen_and_of_different_kinds_narrow() {
        assert_eq!(names("default h2 tiny echo").unwrap(), ["default h2 tiny", "default h2 echo"]);
    }

    #[test]
    fn trials_are_chosen_by_the_words_that_they_have() {
        assert_eq!(names("memory h2 h3").unwrap(), ["memory h2", "memory h3"]);
        assert_eq!(names("deploy").unwrap(), ["deploy latency", "deploy rollback"]);
        assert_eq!(names("rollback").unwrap(), ["deploy rollback"]);
        assert_eq!(names("sockets").unwrap(), ["sockets h1 echo", "sockets h1 broadcast", "sockets idle"]);
    }

    #[test]
    fn filters_that_choose_nothing_are_refused() {
        assert!(names("h1 tinny").is_err());
        assert!(names("fresh h3").is_err());
    }
}
