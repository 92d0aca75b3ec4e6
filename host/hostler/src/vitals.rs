//! What the server knows of itself, for probes, scrapes and exports.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use hostler_client::{Anywhere, Client};
use hostler_core::metrics::{Labels, Meter, Snapshot, Value};
use hostler_core::trace::Tracer;
use hostler_core::{Cause, Failure, Reply, Request};
use hostler_layers::telemetry::otlp::Exporter;
use hostler_sandbox::Sandbox;

use crate::table::{Placed, Table};
use crate::{AppId, Config, Problem};

pub(crate) struct Vitals {
    sandbox: Sandbox,
    /// Weak, since the table holds the handlers that read this.
    pub table: OnceLock<Weak<ArcSwap<Table>>>,
    /// Counts the requests that no app took, and what the operator's guests define.
    pub meter: Arc<Meter>,
    pub exporter: OnceLock<Exporter>,
    pub https_port: Arc<OnceLock<u16>>,
    /// Of the fleet, if there is one.
    pub nodes: Arc<AtomicU32>,
    pub leaving: OnceLock<Arc<AtomicBool>>,
}

#[derive(Clone)]
pub(crate) enum Scope {
    Server,
    Tenant(String),
    App(AppId),
}

impl Vitals {
    pub fn start(sandbox: &Sandbox, meter: Meter, config: &Config) -> Result<Arc<Self>, Problem> {
        let (table, exporter, https_port, nodes, leaving) = Default::default();
        let vitals = Arc::new(Self {
            sandbox: sandbox.clone(),
            table,
            meter: meter.into(),
            exporter,
            https_port,
            nodes,
            leaving,
        });
        let (weak, client) = (Arc::downgrade(&vitals), Client::new(Default::default(), Anywhere).handler());
        let read = move || weak.upgrade().map(|vitals| vitals.read(&Scope::Server)).unwrap_or_default();
        if let Some(exporter) =
            config.telemetry.start(client, read).map_err(|why| config.blame("telemetry", why))?
        {
            vitals.exporter.get_or_init(|| exporter);
        }
        Ok(vitals)
    }

    pub fn tracer(&self) -> Option<Tracer> {
        self.exporter.get().map(|exporter| exporter.tracer.clone())
    }

    fn table(&self) -> Option<Arc<Table>> {
        Some(self.table.get()?.upgrade()?.load_full())
    }

    /// Sends a request to an app as a client's is, through its budgets and the operator's layers.
    pub fn send(&self, id: &AppId, request: Request) -> Reply {
        self.table().map_or_else(
            || Failure::from(Cause::Overloaded).into(),
            |table| table.handler(id).handle(request),
        )
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.get().is_some_and(|leaving| leaving.load(Relaxed))
    }

    pub fn read(&self, scope: &Scope) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let Some(table) = self.table() else {
            return snapshot;
        };
        let apps = match scope {
            Scope::Server => {
                self.read_own(&mut snapshot);
                table.apps.iter().collect()
            }
            Scope::Tenant(tenant) => table.apps.range(AppId::all_of(tenant)).collect(),
            Scope::App(id) => Vec::from_iter(table.apps.get_key_value(id)),
        };
        apps.into_iter().for_each(|(id, app)| read_app(id, app, &mut snapshot));
        snapshot
    }

    fn read_own(&self, snapshot: &mut Snapshot) {
        let tasks = tokio::runtime::Handle::try_current()
            .map_or(0, |runtime| runtime.metrics().num_alive_tasks() as u32);
        for (name, help, level) in [
            ("hostler_pool_slots", "Slots for instances", self.sandbox.slots()),
            ("hostler_pool_slots_busy", "Slots that requests hold", self.sandbox.busy_slots()),
            ("hostler_pool_slots_live", "Slots that instances take, busy or idle", self.sandbox.live_slots()),
            ("hostler_tasks", "Connections, streams and chores that are under way", tasks),
        ] {
            snapshot.add(name, help, Labels::default(), Value::Gauge(level.into()));
        }
        if let Some(exporter) = self.exporter.get() {
            let failures = Value::Counter(exporter.failures.load(Relaxed) as f64);
            snapshot.add(
                "hostler_otlp_failures_total",
                "Exports that the collector did not take",
                Labels::default(),
                failures,
            );
        }
        self.meter.read(&Labels::default(), snapshot);
    }
}

fn read_app(id: &AppId, app: &Placed, snapshot: &mut Snapshot) {
    let (labels, usage) =
        (Labels::default().with("tenant", &id.tenant).with("app", &id.name), &app.release.live.ledger.usage);
    let read = |number: &AtomicU64| number.load(Relaxed) as f64;
    for (name, help, value) in [
        (
            "hostler_errors_total",
            "Answers with a 5xx, and bodies that broke",
            Value::Counter(read(&usage.errors)),
        ),
        ("hostler_traps_total", "Calls into guests that trapped", Value::Counter(read(&usage.traps))),
        (
            "hostler_cpu_seconds_total",
            "Time that guests have run",
            Value::Counter(read(&usage.cpu_nanos) / 1e9),
        ),
        ("hostler_memory_bytes", "What instances and their bodies hold", Value::Gauge(read(&usage.memory))),
        ("hostler_instances", "Instances, busy or idle", Value::Gauge(read(&usage.instances))),
    ] {
        snapshot.add(name, help, labels.clone(), value);
    }
    for version in app.release.versions() {
        version
            .meter
            .read(&labels.with("version", &version.number.get().unwrap_or(&0).to_string()), snapshot);
    }
}
