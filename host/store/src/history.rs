//! An app's versions, and how deploys, promotions and rollbacks move them. There is no I/O here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How many retired versions are kept, and how many rejected ones. Counted apart, so that a run of failed canaries
/// cannot push out what a rollback needs.
const KEPT: usize = 10;

/// The digest of each of a version's files, by path.
pub type Listing = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Live,
    Canary,
    /// It was live, and a rollback can return to it.
    Retired,
    /// It was rolled back, or replaced as a canary.
    Rejected,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Live, Self::Canary, Self::Retired, Self::Rejected];

    /// As it is stored.
    pub fn name(self) -> &'static str {
        ["live", "canary", "retired", "rejected"][self as usize]
    }
}

/// Who deployed a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rights {
    Tenant,
    /// The operator, with a token.
    Remote,
    /// The operator, on the server's own machine.
    Local,
}

impl Rights {
    pub const ALL: [Self; 3] = [Self::Tenant, Self::Remote, Self::Local];

    /// As it is stored.
    pub fn name(self) -> &'static str {
        ["tenant", "remote", "local"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    /// Seconds since 1970.
    pub created: i64,
    pub status: Status,
    /// Why it was rejected.
    pub note: Option<String>,
    pub rights: Rights,
    pub files: Listing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Canary {
    pub percent: u8,
    pub sticky: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub tenant: String,
    pub name: String,
    /// False for an app that has only ever come from the server's command line.
    pub is_deployed: bool,
    pub canary: Option<Canary>,
    /// The oldest first.
    pub versions: Vec<Version>,
}

impl App {
    pub fn new(tenant: &str, name: &str) -> Self {
        Self {
            tenant: tenant.into(),
            name: name.into(),
            is_deployed: false,
            canary: None,
            versions: Vec::new(),
        }
    }

    /// The newest version with this status.
    pub fn find(&self, status: Status) -> Option<&Version> {
        self.versions.iter().rfind(|version| version.status == status)
    }

    pub fn is_live(&self, files: &Listing) -> bool {
        self.find(Status::Live).is_some_and(|live| live.files == *files)
    }

    /// Adds a version: beside the live one with `canary`, and otherwise in its place.
    pub fn deploy(&mut self, files: Listing, canary: Option<Canary>, rights: Rights, now: i64) {
        let number = self.versions.last().map_or(1, |last| last.number + 1);
        self.change(Status::Canary, Status::Rejected, Some(format!("replaced by version {number}")));
        self.versions.push(Version {
            number,
            created: now,
            status: Status::Canary,
            note: None,
            rights,
            files,
        });
        self.canary = canary;
        if self.canary.is_none() {
            self.promote();
        }
    }

    /// False if there is no canary.
    pub fn promote(&mut self) -> bool {
        self.canary = None;
        self.find(Status::Canary).is_some() && {
            self.change(Status::Live, Status::Retired, None);
            self.change(Status::Canary, Status::Live, None)
        }
    }

    /// Drops the canary, or with none, returns to the version that was live before. False if there is neither.
    pub fn roll_back(&mut self, why: &str) -> bool {
        self.canary = None;
        self.change(Status::Canary, Status::Rejected, Some(why.into()))
            || (self.find(Status::Retired).is_some()
                && self.change(Status::Live, Status::Rejected, Some(why.into()))
                && self.change(Status::Retired, Status::Live, None))
    }

    fn change(&mut self, from: Status, to: Status, note: Option<String>) -> bool {
        let Some(version) = self.versions.iter_mut().rfind(|version| version.status == from) else {
            return false;
        };
        (version.status, version.note) = (to, note);
        // The newest of each status stays, so the highest number does, and none is ever used twice.
        let excess = self
            .versions
            .iter()
            .filter(|version| version.status == to)
            .rev()
            .nth(KEPT)
            .map(|oldest| oldest.number);
        self.versions.retain(|version| Some(version.number) != excess);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_history_has_one_live_version_and_rolls_back_like_a_stack() {
        let mut rng = fastrand::Rng::with_seed(8);
        let mut app = App::new("default", "a");
        app.deploy(Listing::new(), None, Rights::Local, 0);
        let (mut stack, mut canary, mut made) = (vec![1], None, 1);
        for _ in 0..5000 {
            match rng.u8(..5) {
                choice @ 0..=2 => {
                    made += 1;
                    app.deploy(
                        Listing::new(),
                        (choice == 0).then_some(Canary { percent: 10, sticky: None }),
                        Rights::Local,
                        0,
                    );
                    canary = (choice == 0).then_some(made);
                    stack.extend((choice != 0).then_some(made));
                }
                3 => {
                    assert_eq!(app.promote(), canary.is_some());
                    stack.extend(canary.take());
                }
                _ => assert_eq!(
                    app.roll_back("test"),
                    canary.take().is_some() || (stack.len() > 1 && stack.pop().is_some())
                ),
            }
            stack.drain(..stack.len().saturating_sub(KEPT + 1));
            let numbers = |status| {
                Vec::from_iter(app.versions.iter().filter(|it| it.status == status).map(|it| it.number))
            };
            assert_eq!([numbers(Status::Retired), numbers(Status::Live)].concat(), stack);
            assert_eq!(
                (numbers(Status::Canary), app.canary.is_some()),
                (Vec::from_iter(canary), canary.is_some())
            );
            assert!(numbers(Status::Live).len() == 1 && numbers(Status::Rejected).len() <= KEPT);
        }
    }
}
