//! The task that keeps a node's certificates in step with the store, and starts the orders that are due.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use hostler_core::log::{Kind, Log};
use hostler_store::now;
use tokio::sync::watch;
use tokio::task::{Id, JoinSet};
use tokio::time::sleep;

use super::order::Orders;
use super::policy::{self, Plan, Records};
use crate::{Host, Problem};

/// A round reads every name's record, so the changes of this long share one.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// When the store is away, or another node has the lease.
const AGAIN: Duration = Duration::from_secs(5);
/// The clock may jump, and nothing marks the end of a tenant's week or of an unclaimed certificate.
const LONGEST_SLEEP: i64 = 600;
/// Orders at once, so that a name whose validation hangs does not hold up the rest.
const AT_ONCE: usize = 8;

/// The app that claims a name.
struct Claimant {
    /// `None` for the operator's own.
    tenant: Option<String>,
    log: Arc<Log>,
}

type Wanted = BTreeMap<Arc<str>, Claimant>;

pub struct Keeper {
    host: Arc<Host>,
    orders: Arc<Orders>,
    tasks: JoinSet<()>,
    running: HashMap<Id, String>,
    /// What was last logged of each name that is in trouble.
    told: HashMap<String, String>,
}

impl Keeper {
    pub fn new(host: Arc<Host>, orders: Orders) -> Self {
        let (tasks, running, told) = Default::default();
        Self { host, orders: orders.into(), tasks, running, told }
    }

    /// Ends with the sender of `changes`.
    pub async fn run(mut self, mut changes: watch::Receiver<()>) {
        let mut is_failing = false;
        loop {
            changes.mark_unchanged();
            let outcome = self.round().await;
            if let (Err(problem), false) = (&outcome, is_failing) {
                tracing::warn!("certificates stay as they are until the store answers\n{problem}");
            }
            is_failing = outcome.is_err();
            tokio::select! {
                mark = changes.changed() => if mark.is_err() { return },
                () = self.orders.acme.wake.notified() => {}
                () = sleep(outcome.unwrap_or(AGAIN)) => {}
                Some(end) = self.tasks.join_next_with_id() => self.end(end),
            }
            sleep(DEBOUNCE).await;
            while let Some(end) = self.tasks.try_join_next_with_id() {
                self.end(end);
            }
        }
    }

    fn end(&mut self, end: Result<(Id, ()), tokio::task::JoinError>) {
        self.running.remove(&end.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Returns how long there is nothing to do for.
    async fn round(&mut self) -> Result<Duration, Problem> {
        let (orders, wanted) = (self.orders.clone(), self.wanted()?);
        let mut records = orders.shelf.load().await?;
        let mut plan = self.plan(&wanted, &records);
        self.tell(&wanted, &records, &plan);
        // Only a node that is accepting connections can be sure that some node answers the CA.
        let is_serving = self.host.stage.vitals.leaving.get().is_some_and(|leaving| !leaving.load(Relaxed));
        if is_serving && !(plan.orders.is_empty() && plan.spent.is_empty()) {
            if !orders.shelf.lease().await? {
                return Ok(AGAIN);
            }
            // The last holder may have done the work since.
            records = orders.shelf.load().await?;
            plan = self.plan(&wanted, &records);
            for (name, claimant) in plan.orders.iter().filter_map(|name| wanted.get_key_value(name.as_str()))
            {
                let record =
                    records.remove(&**name).unwrap_or_default().begun(claimant.tenant.as_deref(), now());
                orders.shelf.save(name, &record, None).await?;
                let (orders, own, log) = (orders.clone(), name.clone(), claimant.log.clone());
                let task = self.tasks.spawn(async move { orders.place(&own, record, &log).await });
                self.running.insert(task.id(), name.to_string());
            }
            for name in &plan.spent {
                // Thousands of them could outlast the lease.
                if orders.shelf.lease().await? {
                    orders.shelf.forget(name).await?;
                }
            }
            orders.acme.wake.notify_one();
        }
        let seconds = plan.next.map_or(LONGEST_SLEEP, |next| (next - now()).clamp(0, LONGEST_SLEEP));
        Ok(Duration::from_secs(seconds.unsigned_abs()))
    }

    fn wanted(&self) -> Result<Wanted, Problem> {
        let (table, tls, mut wanted) = (self.host.table.load_full(), self.host.tls()?, Wanted::new());
        for (id, app) in &table.apps {
            let live = &app.release.live;
            let hosts = table.claims(id).filter_map(|claim| claim.host.as_ref());
            for host in hosts.filter(|host| policy::is_certifiable(host) && !tls.has_file_for(host)) {
                let (tenant, log) = ((!live.is_trusted).then(|| id.tenant.clone()), live.ledger.log.clone());
                wanted.entry(host.clone()).or_insert(Claimant { tenant, log });
            }
        }
        Ok(wanted)
    }

    /// With only the orders that can start now.
    fn plan(&self, wanted: &Wanted, records: &Records) -> Plan {
        let tenants = wanted.iter().map(|(name, claimant)| (&**name, claimant.tenant.as_deref())).collect();
        let mut plan = policy::plan(&tenants, records, self.orders.acme.options.new_names, now());
        plan.orders.retain(|name| !self.running.values().any(|running| running == name));
        plan.orders.truncate(AT_ONCE - self.running.len());
        plan
    }

    /// An app's log is the server's too, and each node has its own.
    fn tell(&mut self, wanted: &Wanted, records: &Records, plan: &Plan) {
        let limit = self.orders.acme.options.new_names;
        let failed = records.iter().filter_map(|(name, record)| {
            let error = record.error.as_ref()?;
            let next = UNIX_EPOCH + Duration::from_secs(u32::try_from(record.rests_until).ok()?.into());
            Some((name.clone(), format!("{error}; the next try is at {}", humantime::format_rfc3339(next))))
        });
        let held = plan.held.iter().map(|name| {
            (name.clone(), format!("the tenant has had its {limit} new names for a week (acme.new_names)"))
        });
        let troubles: HashMap<_, _> =
            failed.chain(held).filter(|(name, _)| wanted.contains_key(name.as_str())).collect();
        for (name, why) in troubles.iter().filter(|(name, why)| self.told.get(*name) != Some(*why)) {
            let text = format!("cannot get a certificate for {name}: {why}");
            wanted[name.as_str()].log.record(Kind::Fault, "-", None, &text);
        }
        self.told = troubles;
    }
}
