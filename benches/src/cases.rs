//! What is compared with what, and the ratios that Hostler has to reach.

use std::fmt;

use anyhow::{Result, ensure};

use crate::language::Language;
use crate::servers::Server::{self, Bare, Hostler, Nginx, NodeMcp, NodeWs, Wasmtime};
use crate::servers::{App, Tuning};
use crate::trials::Trial;
use crate::workload::Protocol::{self, H1, H1Tls, H2, H3};
use crate::workload::Workload::{
    self, Broadcast, Call, Connect, Echo, Jwt, Kib, Layers, Order, Proxy, Read, SocketEcho, Tiny, Tool,
    WasiCall,
};

/// One way to run Hostler and the peers that do the same job, on each protocol with each workload.
struct Suite {
    name: &'static str,
    app: App,
    /// Each peer, and the least multiple of its requests per CPU second that Hostler has to serve.
    peers: &'static [(Server, Option<f64>)],
    protocols: &'static [Protocol],
    workloads: &'static [Workload],
}

macro_rules! language {
    ($language:ident) => {
        Suite {
            name: "languages",
            app: App::New(Language::$language),
            peers: &[(Wasmtime(Tuning::Hello(Language::$language)), Some(2.0))],
            protocols: &[H1],
            workloads: &[Workload::Hello(Language::$language)],
        }
    };
}

const SUITES: &[Suite] = &[
    Suite {
        name: "default",
        app: App::Example,
        peers: &[(Bare, Some(0.8)), (Wasmtime(Tuning::Fastest), Some(2.0)), (Nginx, None)],
        protocols: &[H1, H2, H3],
        workloads: &[Tiny, Kib(1), Kib(10), Kib(100), Echo, Connect],
    },
    Suite {
        name: "fresh",
        app: App::FreshExample,
        peers: &[(Wasmtime(Tuning::Fresh), Some(2.0))],
        protocols: &[H1],
        workloads: &[Tiny, Echo],
    },
    Suite {
        name: "wasi-0.2",
        app: App::P2,
        peers: &[(Wasmtime(Tuning::DefaultP2), Some(1.5))],
        protocols: &[H1],
        workloads: &[Tiny, Echo],
    },
    Suite {
        name: "wasi-0.3",
        app: App::P3,
        peers: &[(Wasmtime(Tuning::DefaultP3), Some(1.5))],
        protocols: &[H1],
        workloads: &[Tiny, Echo],
    },
    Suite {
        name: "sockets",
        app: App::Sockets,
        peers: &[(NodeWs, Some(2.0)), (Bare, Some(0.85))],
        protocols: &[H1],
        workloads: &[SocketEcho, Broadcast],
    },
    Suite {
        name: "outbound",
        app: App::Caller,
        peers: &[(Wasmtime(Tuning::Fastest), Some(2.0))],
        protocols: &[H1],
        workloads: &[Call],
    },
    Suite {
        name: "outbound",
        app: App::P2Caller,
        peers: &[(Wasmtime(Tuning::Fastest), Some(2.0))],
        protocols: &[H1],
        workloads: &[WasiCall],
    },
    Suite {
        name: "outbound",
        app: App::Proxy,
        peers: &[(Nginx, Some(0.8))],
        protocols: &[H1],
        workloads: &[Proxy],
    },
    Suite {
        name: "kv",
        app: App::Reader,
        peers: &[(Hostler(App::Example), Some(0.7))],
        protocols: &[H1],
        workloads: &[Read],
    },
    Suite { name: "fleet", app: App::FleetExample, peers: &[(Hostler(App::Example), Some(0.91))], protocols: &[H1], workloads: &[Tiny] },
    Suite {
        name: "layers",
        app: App::Layered,
        peers: &[(Hostler(App::Example), Some(0.8))],
        protocols: &[H1],
        workloads: &[Layers],
    },
    Suite {
        name: "layers",
        app: App::Guarded,
        peers: &[(Hostler(App::Example), Some(0.8))],
        protocols: &[H1],
        workloads: &[Jwt],
    },
    Suite {
        name: "api",
        app: App::Validated,
        peers: &[(Hostler(App::Unvalidated), Some(0.8))],
        protocols: &[H1],
        workloads: &[Order],
    },
    Suite {
        name: "api",
        app: App::Mcp,
        peers: &[(NodeMcp, Some(5.0))],
        protocols: &[H1],
        workloads: &[Tool],
    },
    Suite {
        name: "static",
        app: App::Static,
        peers: &[(Nginx, Some(1.0))],
        protocols: &[H1Tls, H2],
        workloads: &[Kib(1), Kib(1024)],
    },
    language!(Rust),
    language!(Js),
    language!(Python),
    language!(Go),
    language!(C),
];

/// Where the targets of the `default` suite hold. Its other cases only inform.
const TARGETED: &[(Protocol, Workload)] = &[(H1, Tiny), (H1, Echo)];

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
        let (_, target) = self.suite.peers.iter().find(|(peer, _)| *peer == server)?;
        target.filter(|_| self.suite.name != "default" || TARGETED.contains(&(self.protocol, self.workload)))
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
        assert_eq!(names("h2 tiny echo").unwrap(), ["default h2 tiny", "default h2 echo"]);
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
