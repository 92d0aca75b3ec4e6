//! What every version of every app is built on, and the server's layers around it.

use std::sync::Arc;

use hostler_core::log::Log;
use hostler_core::{Cause, Handler};
use hostler_sandbox::{App, Sandbox, Tenant};

use crate::chain::{self, Cast, Chain, Codes};
use crate::config::{Disk, ServerLayers};
use crate::{Config, Natives, Problem, router};

pub(crate) struct Stage {
    pub sandbox: Sandbox,
    pub natives: Natives,
}

/// The server's layers, ready to wrap apps.
pub(crate) struct Shell {
    parts: ServerLayers,
    codes: Codes,
    /// Answers for hosts that no app has.
    pub nobody: Handler,
}

impl Shell {
    pub async fn build(stage: &Stage, config: &mut Config) -> Result<Self, Problem> {
        let parts = config.take_layers()?;
        let codes = chain::compile(&stage.sandbox, &parts.components, &Disk).await?;
        let mut shell = Self { parts, codes, nobody: router::refusal(Cause::NotFound) };
        let server = App { tenant: Tenant::new(), log: Arc::new(Log::new("-")), config: Default::default() };
        shell.cast(stage, &server)?.warm().await?;
        shell.nobody = shell.wrap(stage, &server, Chain { handler: shell.nobody.clone(), slots: 0 })?;
        Ok(shell)
    }

    /// Each app gets its own instances of the layers, and they read the operator's `[config]`, never the app's.
    pub fn wrap(&self, stage: &Stage, app: &App, inner: Chain) -> Result<Handler, Problem> {
        Ok(self.cast(stage, app)?.wrap(&self.parts.layers, inner)?.handler)
    }

    fn cast<'a>(&'a self, stage: &'a Stage, app: &App) -> Result<Cast<'a>, Problem> {
        let app = App { config: self.parts.config.clone(), ..app.clone() };
        Cast::new(&stage.sandbox, &stage.natives, &app, &self.parts.components, &self.codes)
    }
}
