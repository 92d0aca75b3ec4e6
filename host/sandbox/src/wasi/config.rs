//! `wasi:config/store`: the app's `[config]`, and over that its secrets, for guests that know nothing of Hostler.

use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentType, Linker, Lower};

use crate::state::State;

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(dead_code, reason = "the interface declares errors that an in-memory table never has")]
enum Error {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    Io(String),
}

pub fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    // The proposal has no release yet, and toolchains ship both of these.
    for version in ["0.2.0-draft", "0.2.0-rc.1"] {
        let mut store = linker.instance(&format!("wasi:config/store@{version}"))?;
        store.func_wrap("get", |store: StoreContextMut<State>, (key,): (String,)| {
            let app = store.data().app();
            Ok((Ok::<_, Error>(app.secret(&key).or_else(|| app.config.get(&key).cloned())),))
        })?;
        store.func_wrap("get-all", |store: StoreContextMut<State>, (): ()| {
            let (app, mut all) = (store.data().app(), (*store.data().app().config).clone());
            app.data.iter().for_each(|data| all.extend((**data.secrets().load()).clone()));
            Ok((Ok::<_, Error>(Vec::from_iter(all)),))
        })?;
    }
    Ok(())
}
