//! Admits a whole chain at once.
//!
//! A middleware holds its instance while it waits on the rest of the chain, so if each step took its own slot, outer
//! layers could take them all and wait for ever. The outermost guest reserves for every guest behind it.

use std::sync::Arc;

use hostler_core::{Cause, Failure, within};
use http::Extensions;
use parking_lot::Mutex;

use crate::guest::Site;
use crate::quota::Quota;

/// The reserved slots that no call is using. `None` once the outermost call is over, so that a long stream behind
/// it keeps only its own.
#[derive(Clone)]
struct Spare(Arc<Mutex<Option<u32>>>);

/// One call's right to an instance.
pub struct Seat<'a> {
    quota: &'a Quota,
    weight: u32,
    spare: Option<Spare>,
    is_outermost: bool,
}

pub async fn admit<'a>(site: &'a Site, extensions: &mut Extensions) -> Result<Seat<'a>, Failure> {
    let sandbox = &site.guest.sandbox.0;
    let (quota, weight) = (&sandbox.slots.reserved, site.guest.code.weight);
    let full = || {
        Cause::Overloaded
            .because(format!("all {} slots are busy; pool.instances sets how many", quota.total()))
    };

    if let Some(spare) = extensions.get::<Spare>() {
        let was_reserved =
            spare.0.lock().as_mut().filter(|spare| **spare >= weight).map(|spare| *spare -= weight);
        // A chain needs more than it reserved only if a middleware calls on while an earlier call still runs.
        if was_reserved.is_none() && !quota.try_take(weight) {
            return Err(full());
        }
        return Ok(Seat { quota, weight, spare: Some(spare.clone()), is_outermost: false });
    }
    within(sandbox.options.wait, quota.take(weight + site.behind)).await.ok_or_else(full)?;
    let spare = site.next.is_some().then(|| Spare(Arc::new(Mutex::new(Some(site.behind)))));
    if let Some(spare) = &spare {
        extensions.insert(spare.clone());
    }
    Ok(Seat { quota, weight, spare, is_outermost: true })
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let Some(spare) = &self.spare else { return self.quota.give(self.weight) };
        match &mut *spare.0.lock() {
            spare if self.is_outermost => self.quota.give(self.weight + spare.take().unwrap_or(0)),
            Some(spare) => *spare += self.weight,
            None => self.quota.give(self.weight),
        }
    }
}
