//! One server with many apps, each with a component of its own that answers with the app's number.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{TryStreamExt, stream};

use super::admin::{Upload, digest, host_of};
use crate::cpu;
use crate::load::Session;
use crate::rig::Rig;
use crate::servers::{App, EXAMPLE_GUEST, MINIMAL_GUEST, Process, read_guest, start_hostler};
use crate::workload::{Protocol, TINY};

const APPS_PER_TENANT: usize = 50;
const DEPLOYS_AT_ONCE: usize = 4;

/// An app, by its number.
#[derive(Clone, Copy)]
pub struct Member(pub usize);

impl Member {
    /// One in ten is built on the SDK. The rest are minimal, because compiling is most of a deploy.
    pub fn is_real(self) -> bool {
        self.0.is_multiple_of(10)
    }

    pub fn host(self) -> String {
        host_of(&self.name())
    }

    pub fn answer(self) -> String {
        format!("{:0width$}", self.0, width = TINY.len())
    }

    /// All of one length, so that requests are too.
    fn name(self) -> String {
        format!("app{:06}", self.0)
    }
}

pub struct Fleet {
    pub server: Process,
    pub members: Vec<Member>,
    pub deploy_time: Duration,
    real: Template,
    minimal: Template,
}

impl Fleet {
    /// Returns once every app has answered. The real ones are asked last, so theirs is the code that stays loaded.
    pub async fn start(apps: usize, rig: &Rig) -> Result<Self> {
        let mut fleet = Self {
            real: Template::of(EXAMPLE_GUEST)?,
            minimal: Template::of(MINIMAL_GUEST)?,
            server: start_hostler(App::Nothing, Protocol::H1, rig).await?,
            members: (0..apps).map(Member).collect(),
            deploy_time: Duration::ZERO,
        };
        let outcome = fleet.populate(rig).await;
        fleet.server.ensure_alive()?;
        outcome.map(|()| fleet)
    }

    /// Checks the answer of each real app, or of each minimal one.
    pub async fn visit(&self, real: bool, rig: &Rig) -> Result<()> {
        let mut session = Session::open(self.server.address, rig).await?;
        for member in self.members.iter().filter(|member| member.is_real() == real) {
            session.expect(&member.host(), &member.answer()).await?;
        }
        Ok(())
    }

    pub fn digest(&self, member: Member) -> String {
        digest(&self.component(member))
    }

    async fn populate(&mut self, rig: &Rig) -> Result<()> {
        // The load core has nothing else to do yet, and the compilers inherit it.
        cpu::pin(self.server.pid(), &[rig.server_core, rig.load_core])?;
        let started = Instant::now();
        let tenants = stream::iter(self.members.chunks(APPS_PER_TENANT).enumerate().map(Ok));
        tenants.try_for_each_concurrent(DEPLOYS_AT_ONCE, |(tenant, apps)| self.deploy(tenant, apps)).await?;
        self.deploy_time = started.elapsed();
        cpu::pin(self.server.pid(), &[rig.server_core])?;
        self.visit(false, rig).await?;
        self.visit(true, rig).await
    }

    async fn deploy(&self, tenant: usize, members: &[Member]) -> Result<()> {
        let tenant = &format!("tenant{tenant}");
        for &member in members {
            let app = Upload { tenant, name: &member.name(), wasm: self.component(member), settings: "" };
            app.deploy(&self.server).await?;
        }
        Ok(())
    }

    fn component(&self, member: Member) -> Vec<u8> {
        let Template { wasm, answer_at } = if member.is_real() { &self.real } else { &self.minimal };
        [&wasm[..*answer_at], member.answer().as_bytes(), &wasm[answer_at + TINY.len()..]].concat()
    }
}

/// A component, and where its data segment has the answer to `GET /`.
struct Template {
    wasm: Vec<u8>,
    answer_at: usize,
}

impl Template {
    fn of(guest: &str) -> Result<Self> {
        let wasm = read_guest(guest)?;
        let places: Vec<_> = (0..wasm.len()).filter(|&at| wasm[at..].starts_with(TINY.as_bytes())).collect();
        let [answer_at] = places[..] else { bail!("{guest} has {TINY} {} times, not once", places.len()) };
        Ok(Self { wasm, answer_at })
    }
}
