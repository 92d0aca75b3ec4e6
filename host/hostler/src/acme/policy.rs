//! Which names get a certificate, and when. Times are Unix seconds, and are passed in.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// Doubling from here makes five tries in the first hour, which is as many failures as Let's Encrypt allows a name.
pub const FIRST_WAIT: i64 = 120;
const LONGEST_WAIT: i64 = 6 * 3600;
const WEEK: i64 = 7 * 24 * 3600;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Life {
    pub from: i64,
    pub until: i64,
}

/// What the fleet knows of one name.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Record {
    /// Of its certificate.
    pub life: Option<Life>,
    /// Orders begun since the last one that succeeded.
    pub tries: u32,
    pub rests_until: i64,
    /// Why the last order failed.
    pub error: Option<String>,
    /// The tenant among whose new names it counts, and until when.
    pub charge: Option<(String, i64)>,
    /// For TLS-ALPN-01, while an order is under way.
    pub proof: Option<[u8; 32]>,
}

pub type Records = BTreeMap<String, Record>;

impl Record {
    fn due(&self) -> i64 {
        let renewal = self.life.map_or(0, |Life { from, until }| from + (until - from) * 2 / 3);
        renewal.max(self.rests_until)
    }

    fn payer(&self, now: i64) -> Option<&str> {
        self.charge.as_ref().filter(|(_, until)| now < *until).map(|(tenant, _)| tenant.as_str())
    }

    /// An order counts as failed from its start, so neither a crash nor a lost lease can repeat it at once.
    pub fn begun(self, tenant: Option<&str>, now: i64) -> Self {
        let wait = (FIRST_WAIT << self.tries.min(16)).min(LONGEST_WAIT);
        let charge = tenant.filter(|_| self.life.is_none()).map(|tenant| (tenant.into(), now + WEEK));
        Self {
            life: self.life,
            tries: self.tries.saturating_add(1),
            rests_until: now + wait,
            charge: charge.or(self.charge),
            ..Self::default()
        }
    }

    /// The rest keeps a certificate that is dated far back from being renewed in a loop.
    pub fn issued(self, life: Life, now: i64) -> Self {
        let rests_until = now + (life.until - now) / 2;
        Self { life: Some(life), rests_until, charge: self.charge, ..Self::default() }
    }

    fn is_spent(&self, now: i64) -> bool {
        self.life.is_none_or(|life| life.until < now) && self.rests_until < now && self.payer(now).is_none()
    }
}

/// Whether a CA could validate it by a request to this server.
pub fn is_certifiable(host: &str) -> bool {
    let Some((_, top)) = host.rsplit_once('.') else { return false };
    !host.starts_with(['*', '[']) && top != "localhost" && !top.bytes().all(|byte| byte.is_ascii_digit())
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The most deserving first.
    pub orders: Vec<String>,
    /// Names that wait because their tenant has too many new ones.
    pub held: Vec<String>,
    /// Names to forget.
    pub spent: Vec<String>,
    /// When the next name falls due.
    pub next: Option<i64>,
}

/// `wanted` has each name with its tenant, or with `None` if it is the operator's.
pub fn plan(wanted: &BTreeMap<&str, Option<&str>>, records: &Records, new_names: usize, now: i64) -> Plan {
    let mut charged = HashMap::<&str, usize>::new();
    for tenant in records.values().filter_map(|record| record.payer(now)) {
        *charged.entry(tenant).or_default() += 1;
    }
    let (mut plan, blank) = (Plan::default(), Record::default());
    for (&name, &tenant) in wanted {
        let record = records.get(name).unwrap_or(&blank);
        if now < record.due() {
            plan.next = Some(record.due().min(plan.next.unwrap_or(i64::MAX)));
            continue;
        }
        if let Some(tenant) = tenant.filter(|_| record.life.is_none() && record.payer(now) != tenant) {
            let count = charged.entry(tenant).or_default();
            if *count >= new_names {
                plan.held.push(name.into());
                continue;
            }
            *count += 1;
        }
        plan.orders.push(name.into());
    }
    // Names that have been failing go last, and of the rest, renewals go first.
    plan.orders.sort_by_cached_key(|name| {
        let record = records.get(name).unwrap_or(&blank);
        (record.tries, record.life.map_or(i64::MAX, |life| life.until))
    });
    let spent =
        records.iter().filter(|(name, record)| record.is_spent(now) && !wanted.contains_key(name.as_str()));
    plan.spent = spent.map(|(name, _)| name.clone()).collect();
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * 3600;

    fn issued(tenant: Option<&str>, from: i64, until: i64) -> Record {
        Record::default().begun(tenant, from).issued(Life { from, until }, from)
    }

    fn records<const N: usize>(all: [(&str, Record); N]) -> Records {
        all.into_iter().map(|(name, record)| (name.into(), record)).collect()
    }

    #[test]
    fn only_names_that_a_ca_can_reach_are_certified() {
        for host in ["shop.example", "a.b.c.example", "localhost.example", "1.example"] {
            assert!(is_certifiable(host), "{host}");
        }
        for host in
            ["*.shop.example", "localhost", "a.b.localhost", "10.0.0.1", "[::1]", "[::ffff:1.2.3.4]", "db"]
        {
            assert!(!is_certifiable(host), "{host}");
        }
    }

    #[test]
    fn a_certificate_is_renewed_at_two_thirds_of_its_life() {
        let (wanted, records) = ([("a", None)].into(), records([("a", issued(None, 0, 90 * DAY))]));
        assert_eq!(
            plan(&wanted, &records, 0, 60 * DAY - 1),
            Plan { next: Some(60 * DAY), ..Plan::default() }
        );
        assert_eq!(plan(&wanted, &records, 0, 60 * DAY).orders, ["a"]);
    }

    #[test]
    fn a_certificate_that_is_dated_far_back_is_not_renewed_at_once() {
        assert_eq!(Record::default().issued(Life { from: 0, until: 1000 }, 900).due(), 950);
    }

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_a_success_ends_it() {
        let tries = std::iter::successors(Some(Record::default()), |last| Some(last.clone().begun(None, 0)));
        let tries = Vec::from_iter(tries.take(100));
        assert_eq!(Vec::from_iter(tries[..4].iter().map(Record::due)), [0, 120, 240, 480]);
        assert_eq!(tries[99].due(), LONGEST_WAIT);
        let renewal = tries[99].clone().issued(Life { from: 0, until: 30 }, 0).begun(None, 20);
        assert_eq!((renewal.due(), renewal.life.is_some()), (140, true));
    }

    #[test]
    fn a_failing_name_goes_last() {
        let wanted = [("failing", None), ("new", None), ("old", None)].into();
        let records = records([("failing", Record::default().begun(None, 0)), ("old", issued(None, 0, DAY))]);
        assert_eq!(plan(&wanted, &records, 0, DAY).orders, ["old", "new", "failing"]);
    }

    #[test]
    fn a_tenant_has_only_so_many_new_names_in_a_week_even_if_it_drops_them() {
        let (one, other) = (Some("one"), Some("other"));
        let wanted =
            [("a", one), ("b", one), ("failing", one), ("old", one), ("x", other), ("y", None)].into();
        let records = records([
            ("dropped", issued(one, 0, 90 * DAY)),
            ("failing", Record::default().begun(one, 0)),
            ("old", issued(one, -80 * DAY, 10 * DAY)),
        ]);
        let early = plan(&wanted, &records, 3, DAY);
        assert_eq!(early.orders, ["old", "a", "x", "y", "failing"]);
        assert_eq!(early.held, ["b"]);
        assert!(plan(&wanted, &records, 3, WEEK).held.is_empty());
    }

    #[test]
    fn a_name_is_forgotten_once_it_is_unclaimed_expired_and_no_longer_counted() {
        let records = records([
            ("claimed", issued(None, 0, DAY)),
            ("counted", issued(Some("one"), 0, DAY)),
            ("expired", issued(None, 0, DAY)),
            ("resting", Record::default().begun(None, 2 * DAY)),
            ("valid", issued(None, 0, 3 * DAY)),
        ]);
        assert_eq!(plan(&[("claimed", None)].into(), &records, 1, 2 * DAY).spent, ["expired"]);
    }
}
