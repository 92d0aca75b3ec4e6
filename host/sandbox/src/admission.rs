//! Admits a whole chain at once.
//!
//! A middleware holds its instance while it waits on the rest of the chain, so if each step took its own slot, outer
//! layers could take them all and wait for ever. The outermost guest reserves for every guest behind it.

use std::sync::Arc;

use hostler_core::{Budget, Cause, Failure, within};
use http::Extensions;
use parking_lot::Mutex;

use crate::guest::Site;

/// Slots that one request may take beyond its reservation, when a middleware calls on while earlier calls still run.
const MAX_EXTRA: u64 = 16;

#[derive(Clone)]
struct Spare(Arc<Mutex<Reservation>>);

struct Reservation {
    /// The slots that no call is using. `None` once the outermost call is over, so that a long stream behind it keeps
    /// only its own.
    free: Option<u64>,
    extra: u64,
    /// Native code may pass a request on to another tenant, which reserves for itself.
    quota: Arc<Budget>,
}

/// One call's right to an instance.
pub struct Seat<'a> {
    quota: &'a Budget,
    weight: u64,
    spare: Option<Spare>,
    is_outermost: bool,
}

pub async fn admit<'a>(site: &'a Site, extensions: &mut Extensions) -> Result<Seat<'a>, Failure> {
    let sandbox = &site.guest.sandbox.0;
    let (quota, weight) = (&site.guest.app.tenant.slots, u64::from(site.guest.code.weight));
    let full = || {
        let total = sandbox.slots.total();
        Cause::Overloaded
            .because(format!("the tenant's part of the {total} slots is busy; pool.instances sets how many"))
    };

    if let Some(spare) = extensions.get::<Spare>().filter(|spare| Arc::ptr_eq(&spare.0.lock().quota, quota)) {
        let mut reservation = spare.0.lock();
        if let Some(free) = reservation.free.as_mut().filter(|free| **free >= weight) {
            *free -= weight;
        } else if reservation.extra + weight > MAX_EXTRA {
            return Err(Cause::Overloaded
                .because(format!("one request has over {MAX_EXTRA} calls to `next` running")));
        } else if quota.try_take(weight) {
            reservation.extra += weight;
        } else {
            return Err(full());
        }
        return Ok(Seat { quota, weight, spare: Some(spare.clone()), is_outermost: false });
    }
    let (behind, options) = (u64::from(site.behind), &sandbox.options);
    // Before the slots, since thousands of quick calls may wait here for a moment. Further in, a wait would hold instances.
    let gate = &site.guest.app.tenant.gate;
    if !gate.is_open() {
        Box::pin(gate.enter(options)).await?;
    }
    if within(options.wait, quota.take(weight + behind, options.queue)).await != Some(true) {
        return Err(full());
    }
    let spare = site.next.is_some().then(|| {
        Spare(Arc::new(Mutex::new(Reservation { free: Some(behind), extra: 0, quota: quota.clone() })))
    });
    if let Some(spare) = &spare {
        extensions.insert(spare.clone());
    }
    Ok(Seat { quota, weight, spare, is_outermost: true })
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let Some(spare) = &self.spare else { return self.quota.give(self.weight) };
        match &mut spare.0.lock().free {
            spare if self.is_outermost => self.quota.give(self.weight + spare.take().unwrap_or(0)),
            Some(spare) => *spare += self.weight,
            None => self.quota.give(self.weight),
        }
    }
}
