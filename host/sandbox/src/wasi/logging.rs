//! `wasi:logging`, into the app's log.

use hostler_core::log::Kind;
use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentType, Lift, Linker};

use crate::state::State;

#[derive(Clone, Copy, ComponentType, Debug, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "only guests make them")]
enum Level {
    #[component(name = "trace")]
    Trace,
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
    #[component(name = "critical")]
    Critical,
}

pub fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    // Toolchains ship it with and without a version.
    for name in ["wasi:logging/logging", "wasi:logging/logging@0.1.0-draft"] {
        linker.instance(name)?.func_wrap(
            "log",
            |store: StoreContextMut<State>, (level, context, message): (Level, String, String)| {
                let (state, level) = (store.data(), format!("{level:?}").to_lowercase());
                let text =
                    format!("{level}{}{context}: {message}", if context.is_empty() { "" } else { " " });
                state.app().log.record(
                    Kind::Log,
                    &state.name,
                    state.current.as_ref().map(|current| &*current.call.exchange),
                    &text,
                );
                Ok(())
            },
        )?;
    }
    Ok(())
}
