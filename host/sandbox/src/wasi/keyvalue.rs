//! `wasi:keyvalue`: the app's key-value store, for guests that know nothing of Hostler. The proposal has no release yet,
//! and toolchains ship both of its drafts.

use hostler_core::Failure;
use hostler_core::data::{Operation, Outcome};
use wasmtime::component::{
    ComponentNamedList, ComponentType, Lift, Linker, LinkerInstance, Lower, Resource, ResourceType,
};
use wasmtime::{Result, StoreContextMut};

use crate::state::State;

const PAGE: u32 = 1000;

/// There is only one, so its handles stand for nothing.
struct Bucket;
type Held = Resource<Bucket>;

/// A key, and its value when the guest looked.
pub struct Cas(pub String, pub Option<Vec<u8>>);

#[derive(ComponentType, Lower)]
#[component(variant)]
enum Error {
    #[component(name = "no-such-store")]
    NoSuchStore,
    #[component(name = "access-denied")]
    #[expect(dead_code, reason = "an app may always use its own store")]
    AccessDenied,
    #[component(name = "other")]
    Other(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Other(failure.to_string())
    }
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum CasError {
    #[component(name = "store-error")]
    Store(Error),
    #[component(name = "cas-failed")]
    Failed(Resource<Cas>),
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Page<C> {
    keys: Vec<String>,
    cursor: Option<C>,
}

/// Links a function that is some operations in a row. `finish` gets each one's key and outcome.
fn define<P, T>(
    interface: &mut LinkerInstance<State>,
    name: &str,
    plan: fn(P) -> Vec<Operation>,
    finish: fn(Vec<(Operation, Outcome)>) -> T,
) -> Result<()>
where
    P: ComponentNamedList + Lift + Send + 'static,
    T: Lower + Send + Sync + 'static,
{
    interface.func_wrap_async(name, move |mut store: StoreContextMut<State>, parameters: P| {
        Box::new(async move {
            let (mut done, mut room) = (Vec::new(), store.data().memory.limit);
            let operations = plan(parameters);
            if operations.len() > PAGE as usize {
                return Ok((Err(Error::Other(format!("a batch may have {PAGE} keys"))),));
            }
            for operation in operations {
                match store.data_mut().apply(operation.clone()).await {
                    Ok(Outcome::Value(Some(value))) if value.len() > room => {
                        return Ok((Err(Error::Other("the values are over its limits.memory".into())),));
                    }
                    Ok(outcome) => {
                        room -= if let Outcome::Value(Some(value)) = &outcome { value.len() } else { 0 };
                        done.push((operation, outcome));
                    }
                    Err(failure) => return Ok((Err(failure.into()),)),
                }
            }
            Ok((Ok(finish(done)),))
        })
    })
}

fn only(mut done: Vec<(Operation, Outcome)>) -> Outcome {
    done.pop().map_or(Outcome::Done(false), |(_, outcome)| outcome)
}

fn pairs(done: Vec<(Operation, Outcome)>) -> impl Iterator<Item = (String, Option<Vec<u8>>)> {
    done.into_iter().filter_map(|(operation, outcome)| {
        if let Operation::Get { key } = operation { Some((key, outcome.value())) } else { None }
    })
}

fn get(key: String) -> Operation {
    Operation::Get { key }
}

fn set((key, value): (String, Vec<u8>)) -> Operation {
    Operation::Set { key, value: value.into(), ttl: None }
}

fn delete(key: String) -> Operation {
    Operation::Delete { key }
}

fn list(after: Option<String>, skip: u64) -> Vec<Operation> {
    vec![Operation::List { prefix: String::new(), after, skip, limit: PAGE }]
}

fn increment(key: String, by: i64) -> Vec<Operation> {
    vec![Operation::Increment { key, by, ttl: None }]
}

pub fn link(linker: &mut Linker<State>) -> Result<()> {
    for (version, is_first) in [("0.2.0-draft", true), ("0.2.0-draft2", false)] {
        let store = &mut linker.instance(&format!("wasi:keyvalue/store@{version}"))?;
        store.resource("bucket", ResourceType::host::<Bucket>(), |_, _| Ok(()))?;
        store.func_wrap("open", |_, (name,): (String,)| {
            Ok((matches!(&*name, "" | "default").then(|| Held::new_own(0)).ok_or(Error::NoSuchStore),))
        })?;
        define(store, "[method]bucket.get", |(_, key): (Held, _)| vec![get(key)], |done| only(done).value())?;
        define(
            store,
            "[method]bucket.exists",
            |(_, key): (Held, _)| vec![get(key)],
            |done| only(done) != Outcome::Value(None),
        )?;
        define(store, "[method]bucket.set", |(_, key, value): (Held, _, _)| vec![set((key, value))], drop)?;
        define(store, "[method]bucket.delete", |(_, key): (Held, _)| vec![delete(key)], drop)?;
        if is_first {
            define(
                store,
                "[method]bucket.list-keys",
                |(_, cursor): (Held, Option<u64>)| list(None, cursor.unwrap_or(0)),
                |done| {
                    let skipped = if let [(Operation::List { skip, .. }, _)] = done[..] { skip } else { 0 };
                    let (keys, has_more) = only(done).keys();
                    Page { keys, cursor: has_more.then(|| skipped + u64::from(PAGE)) }
                },
            )?;
        } else {
            define(
                store,
                "[method]bucket.list-keys",
                |(_, cursor): (Held, _)| list(cursor, 0),
                |done| {
                    let (keys, has_more) = only(done).keys();
                    Page { cursor: keys.last().filter(|_| has_more).cloned(), keys }
                },
            )?;
        }

        let batch = &mut linker.instance(&format!("wasi:keyvalue/batch@{version}"))?;
        let get_many = |(_, keys): (Held, Vec<_>)| keys.into_iter().map(get).collect();
        define(batch, "set-many", |(_, pairs): (Held, Vec<_>)| pairs.into_iter().map(set).collect(), drop)?;
        define(
            batch,
            "delete-many",
            |(_, keys): (Held, Vec<_>)| keys.into_iter().map(delete).collect(),
            drop,
        )?;
        match is_first {
            true => define(batch, "get-many", get_many, |done| {
                Vec::from_iter(pairs(done).map(|(key, value)| Some(key).zip(value)))
            })?,
            false => define(batch, "get-many", get_many, |done| Vec::from_iter(pairs(done)))?,
        }

        let atomics = &mut linker.instance(&format!("wasi:keyvalue/atomics@{version}"))?;
        if is_first {
            let add = |(_, key, by): (Held, _, u64)| increment(key, by.cast_signed());
            define(atomics, "increment", add, |done| only(done).number().cast_unsigned())?;
        } else {
            define(
                atomics,
                "increment",
                |(_, key, by): (Held, _, _)| increment(key, by),
                |done| only(done).number(),
            )?;
            link_swap(atomics)?;
        }
    }
    Ok(())
}

async fn look(state: &mut State, key: String) -> Result<Result<Resource<Cas>, Error>> {
    Ok(match state.apply(get(key.clone())).await {
        Ok(outcome) => Ok(state.keep(Cas(key, outcome.value()))?),
        Err(failure) => Err(failure.into()),
    })
}

fn link_swap(atomics: &mut LinkerInstance<State>) -> Result<()> {
    atomics.resource("cas", ResourceType::host::<Cas>(), |mut store, handle| {
        Ok(store.data_mut().table.delete(Resource::<Cas>::new_own(handle)).map(drop)?)
    })?;
    atomics.func_wrap_async(
        "[static]cas.new",
        |mut store: StoreContextMut<State>, (_, key): (Held, String)| {
            Box::new(async move { Ok((look(store.data_mut(), key).await?,)) })
        },
    )?;
    atomics.func_wrap("[method]cas.current", |store: StoreContextMut<State>, (cas,): (Resource<Cas>,)| {
        Ok((Ok::<_, Error>(store.data().table.get(&cas)?.1.clone()),))
    })?;
    atomics.func_wrap_async(
        "swap",
        |mut store: StoreContextMut<State>, (cas, new): (Resource<Cas>, Vec<u8>)| {
            Box::new(async move {
                let state = store.data_mut();
                let Cas(key, old) = state.table.delete(cas)?;
                let swap = Operation::Swap {
                    key: key.clone(),
                    old: old.map(Into::into),
                    new: Some(new.into()),
                    ttl: None,
                };
                Ok((match state.apply(swap).await.map(Outcome::is_done) {
                    Ok(true) => Ok(()),
                    Ok(false) => Err(look(state, key).await?.map_or_else(CasError::Store, CasError::Failed)),
                    Err(failure) => Err(CasError::Store(failure.into())),
                },))
            })
        },
    )
}
